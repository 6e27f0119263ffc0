# Firmware around any model of fixed sizes. MODEL is the folder of: intone export --to c --build cmake
cmake_minimum_required(VERSION 3.21)
project(firmware LANGUAGES C)

set(MODEL "" CACHE PATH "The exported folder")
add_subdirectory("${MODEL}" model)

add_executable(firmware.elf main.c memory.c ../board.c)
target_include_directories(firmware.elf PRIVATE ..)
target_link_options(firmware.elf PRIVATE -nostdlib "-T${CMAKE_CURRENT_SOURCE_DIR}/../board.ld")
target_link_libraries(firmware.elf PRIVATE intone::net intone::net_selftest gcc)
