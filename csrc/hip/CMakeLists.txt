file(GLOB sources CONFIGURE_DEPENDS *.cpp)
add_library(tile_hip STATIC ${sources})
target_link_libraries(tile_hip PUBLIC tile_gpu)
