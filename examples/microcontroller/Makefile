# Firmware that classifies a digit on a Cortex-M4. `make run` needs intone and qemu-system-arm.
# For a Cortex-M3: make clean run CPU=cortex_m3 TARGET=portable BOARD=mps2-an385
PYTHON ?= python3
CPU = cortex_m4
TARGET = cortex-m-dsp
BOARD = mps2-an386
BUILD = build

# The compiler that comes with intone.
CC = $(PYTHON) -m ziglang cc -target thumb-freestanding-eabi -mcpu=$(CPU)
CFLAGS = -O2 -Wall -Wextra -ffreestanding -DSELFTEST_NO_MAIN

.PHONY: run clean

$(BUILD)/firmware.elf: main.c board.c board.h board.ld $(BUILD)/digits.c
	$(CC) $(CFLAGS) -I$(BUILD) -T board.ld -Wl,--entry,reset main.c board.c $(BUILD)/digits.c $(BUILD)/selftest.c -o $@

run: $(BUILD)/firmware.elf
	qemu-system-arm -machine $(BOARD) -display none -semihosting -icount shift=0 -kernel $<

$(BUILD)/digits.c: $(BUILD)/digits.intone
	$(PYTHON) -m intone export $< --to c --target $(TARGET) --name digits -o $(BUILD)

$(BUILD)/digits.intone: ../digits.py
	$(PYTHON) $< $@

clean:
	rm -rf $(BUILD)
