# Not Zephyr: a stand-in for the commands that a module uses, around the example's firmware.
# As in Zephyr, the level of optimisation comes from an interface library, after a target's own options.
cmake_minimum_required(VERSION 3.21)
project(firmware LANGUAGES C)

add_library(zephyr_interface INTERFACE)
target_compile_options(zephyr_interface INTERFACE -Os)
add_executable(firmware.elf ${EXAMPLE}/cmake/main.c ${EXAMPLE}/cmake/memory.c ${EXAMPLE}/board.c)
target_include_directories(firmware.elf PRIVATE ${EXAMPLE})
target_link_options(firmware.elf PRIVATE -nostdlib -T${EXAMPLE}/board.ld)

macro(zephyr_library_named name)
    set(library ${name})
    add_library(${name} STATIC)
    target_link_libraries(${name} PUBLIC zephyr_interface)
    target_link_libraries(firmware.elf PRIVATE ${name} gcc)
endmacro()
function(zephyr_library_sources)
    target_sources(${library} PRIVATE ${ARGN})
endfunction()
function(zephyr_library_compile_definitions)
    target_compile_definitions(${library} PRIVATE ${ARGN})
endfunction()
function(zephyr_include_directories folder)
    target_include_directories(zephyr_interface INTERFACE ${CMAKE_CURRENT_SOURCE_DIR}/${folder})
endfunction()

add_subdirectory(${MODULE} module)
