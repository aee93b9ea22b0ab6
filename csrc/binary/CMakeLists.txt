file(GLOB sources CONFIGURE_DEPENDS *.cpp)
add_library(tile_binary STATIC ${sources})
target_link_libraries(tile_binary PUBLIC tile_cache tile_cpu tile_cuda tile_hip tile_simulator)
