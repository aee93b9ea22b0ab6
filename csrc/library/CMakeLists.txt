# libtorch_tile.so: what a C++ program needs to run a bundle. It links CPU code with LLVM, so it
# also holds the one copy of that, which the extension reaches through codegen/cpu/llvm/jit.h.
add_library(torch_tile SHARED load_bundle.cpp arc4random.cpp $<TARGET_OBJECTS:tile_llvm>)
target_include_directories(torch_tile PUBLIC include)
target_link_libraries(torch_tile PRIVATE tile_bundle tile_llvm)
# Exporting none of LLVM lets it share a process with Triton's.
target_link_options(torch_tile PRIVATE LINKER:--exclude-libs,ALL LINKER:--gc-sections
  LINKER:--version-script=${CMAKE_CURRENT_SOURCE_DIR}/exports.map)
if(NOT TILE_SANITIZE)  # The sanitizers' functions are in the program.
  target_link_options(torch_tile PRIVATE LINKER:--no-undefined)
endif()
set_target_properties(torch_tile PROPERTIES INSTALL_RPATH "$ORIGIN/../../torch/lib")
install(TARGETS torch_tile LIBRARY DESTINATION torch_tile/lib)
install(DIRECTORY include DESTINATION torch_tile)

if(TILE_LINK_IN_TREE)
  set(package ${PROJECT_SOURCE_DIR}/python/torch_tile)
  add_custom_command(TARGET torch_tile POST_BUILD
    COMMAND ${CMAKE_COMMAND} -E make_directory ${package}/lib
    COMMAND ${CMAKE_COMMAND} -E create_symlink $<TARGET_FILE:torch_tile>
      ${package}/lib/$<TARGET_FILE_NAME:torch_tile>
    COMMAND ${CMAKE_COMMAND} -E create_symlink ${CMAKE_CURRENT_SOURCE_DIR}/include ${package}/include)
endif()
