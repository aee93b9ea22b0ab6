llvm_map_components_to_libnames(llvm_libraries orcjit passes nativecodegen)

add_library(tile_llvm STATIC half_casts.cpp jit.cpp matrix_units.cpp outline.cpp translate.cpp)
target_include_directories(tile_llvm SYSTEM PRIVATE ${LLVM_INCLUDE_DIRS})
target_link_libraries(tile_llvm PUBLIC tile_codegen PRIVATE ${llvm_libraries})
