/* Stands in for the bundled compiler's own, which declares every x86 extension. Reading all of them takes
   most of a small model's build. Its parts refuse to be included unless this guard is defined. */
#define __IMMINTRIN_H
#include <smmintrin.h>

#include <avxintrin.h>
#include <avx2intrin.h>

#ifdef __AVXVNNI__
#include <avxvnniintrin.h>
#endif

#ifdef __AVX512F__
#include <avx512fintrin.h>

#include <avx512bwintrin.h>
#include <avx512dqintrin.h>
#include <avx512vnniintrin.h>
#include <avx512vpopcntdqintrin.h>
#endif
