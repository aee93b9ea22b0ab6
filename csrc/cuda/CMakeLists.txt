file(GLOB sources CONFIGURE_DEPENDS *.cpp)
add_library(tile_cuda STATIC ${sources})
target_link_libraries(tile_cuda PUBLIC tile_gpu)
