add_library(tile_cpu STATIC cpu.cpp)
target_link_libraries(tile_cpu PUBLIC tile_codegen PRIVATE tile_cache tile_llvm tile_torch)
