# Firmware that classifies a digit on a Cortex-M4. `make run` needs intone and qemu-system-arm.
# For another core: make run CORE=m55, or CORE=m3
PYTHON ?= python3
CORE = m4
BUILD = build/$(CORE)

# For each core: intone's target, QEMU's board, and the compiler's flags.
m3 = portable mps2-an385 -target thumb-freestanding-eabi -mcpu=cortex_m3
m4 = cortex-m-dsp mps2-an386 -target thumb-freestanding-eabi -mcpu=cortex_m4
m55 = cortex-m-helium mps3-an547 -target thumb-freestanding-eabihf -mcpu=cortex_m55+mve_fp
TARGET = $(or $(word 1,$($(CORE))),$(error CORE must be m3, m4 or m55))
BOARD = $(word 2,$($(CORE)))

# The compiler that comes with intone.
CC = $(PYTHON) -m ziglang cc $(wordlist 3,5,$($(CORE)))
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
