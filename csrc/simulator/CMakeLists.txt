file(GLOB sources CONFIGURE_DEPENDS *.cpp)
add_library(tile_simulator STATIC ${sources})
target_link_libraries(tile_simulator PUBLIC tile_codegen PRIVATE tile_cache ${CMAKE_DL_LIBS})
# Tests spend their time here, so it is optimised in every kind of build.
target_compile_options(tile_simulator PRIVATE -O2)
if(TILE_SANITIZE)
  target_compile_definitions(tile_simulator PRIVATE TILE_SANITIZE)
  # Else only some threads' frames are on their stacks, and wgmma finds registers by their depth.
  target_compile_options(tile_simulator PRIVATE -fsanitize-address-use-after-return=never)
endif()
embed_text(tile_simulator shim ${CMAKE_CURRENT_SOURCE_DIR}/shim/tile_machine.h
           ${CMAKE_CURRENT_SOURCE_DIR}/shim/tile_simulator.h)
