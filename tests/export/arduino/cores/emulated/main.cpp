#include "Arduino.h"

extern "C" int main()
{
    setup();
    loop();
    return 0;
}
