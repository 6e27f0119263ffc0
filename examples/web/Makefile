# A page that classifies a drawn digit. `make serve`, then open http://localhost:8000. It needs intone.
PYTHON ?= python3
BUILD = build

.PHONY: all serve clean

all: $(BUILD)/digits.wasm $(BUILD)/index.html $(BUILD)/page.mjs

serve: all
	$(PYTHON) -m http.server --bind 127.0.0.1 --directory $(BUILD) 8000

$(BUILD)/digits.wasm: $(BUILD)/digits.intone
	$(PYTHON) -m intone export $< --to wasm --target wasm-simd -o $@

$(BUILD)/digits.intone: ../digits.py
	$(PYTHON) $< $@

$(BUILD)/index.html $(BUILD)/page.mjs: $(BUILD)/%: % $(BUILD)/digits.intone
	cp $< $@

clean:
	rm -rf $(BUILD)
