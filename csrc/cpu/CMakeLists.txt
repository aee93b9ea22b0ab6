add_library(tile_cpu STATIC cpu.cpp)
# Whatever links this also links tile_llvm, or libtorch_tile.so, which holds that.
target_link_libraries(tile_cpu PUBLIC tile_codegen PRIVATE tile_cache tile_torch)
