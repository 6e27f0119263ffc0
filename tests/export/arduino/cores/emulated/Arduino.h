/* What the exported sketches use of Arduino. A microsecond here is an instruction. */
extern "C" {
#include "board.h"
}

struct Port {
    void begin(long) const {}
    explicit operator bool() const { return true; }
    void print(const char *text) const { board_print(text); }
    void print(long number) const { print(number < 0 ? "-" : ""), board_print_number(number < 0 ? -number : number); }
    template <typename T> void println(T what) const { print(what), print("\n"); }
};

constexpr Port Serial{};
inline unsigned long micros() { return board_instructions_since(0); }
inline void delay(unsigned long) {}
void setup();
void loop();
