file(GLOB sources CONFIGURE_DEPENDS *.cpp)
add_library(tile_bundle STATIC ${sources})
target_link_libraries(tile_bundle PUBLIC tile_binary tile_runtime)
