file(GLOB sources CONFIGURE_DEPENDS *.cpp)
add_library(tile_cache STATIC ${sources})
target_include_directories(tile_cache PUBLIC ${PROJECT_SOURCE_DIR})
