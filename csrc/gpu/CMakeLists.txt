file(GLOB sources CONFIGURE_DEPENDS *.cpp)
add_library(tile_gpu STATIC ${sources})
target_link_libraries(tile_gpu PUBLIC tile_codegen tile_cache ${CMAKE_DL_LIBS})
