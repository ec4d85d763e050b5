# Writes metal_sources.inc, with a {name, text} pair for each file of shared-metal/.

# A source distribution carries its own copy of the folder.
set(METAL_FOLDER "${CMAKE_CURRENT_LIST_DIR}/shared-metal")
if(NOT EXISTS "${METAL_FOLDER}")
  set(METAL_FOLDER "${CMAKE_CURRENT_LIST_DIR}/../../shared-metal")
endif()
if(NOT CMAKE_SCRIPT_MODE_FILE)
  set(watch CONFIGURE_DEPENDS)
endif()
file(GLOB METAL_FILES ${watch} "${METAL_FOLDER}/*.h" "${METAL_FOLDER}/*.metal")
if(NOT METAL_FILES)
  message(FATAL_ERROR "shared-metal/ is missing. Build from a clone of the whole repository.")
endif()

set(pairs "")
foreach(path IN LISTS METAL_FILES)
  get_filename_component(name "${path}" NAME)
  file(READ "${path}" text)
  string(APPEND pairs "{\"${name}\", R\"metal(${text})metal\"},\n")
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS "${path}")
endforeach()
file(WRITE "${CMAKE_CURRENT_BINARY_DIR}/metal_sources.new" "${pairs}")
file(COPY_FILE "${CMAKE_CURRENT_BINARY_DIR}/metal_sources.new"
     "${CMAKE_CURRENT_BINARY_DIR}/metal_sources.inc" ONLY_IF_DIFFERENT)
