// Divide a node's rows, or their entries, between its children. Each side keeps its order.
#pragma once

#include "rules.h"

#ifdef __x86_64__
#include <immintrin.h>
#endif

namespace jaxclass {

// Those that do not go out move up. It gives how many went out, and has no branch to mispredict.
template <class T, class GoesOut>
size_t take_out(T* all, size_t count, T* out, GoesOut goes_out) {
  T* kept = all;
  T* next = out;
#pragma GCC unroll 4
  for (const T* each = all; each < all + count; ++each) {
    T value = *each;
    size_t goes = goes_out(value);
    *kept = value;
    *next = value;
    kept += 1 - goes;
    next += goes;
  }
  return next - out;
}

#ifdef __x86_64__
// `take_out`, 16 rows at a time, for those whose byte has a bit in `side`. It reads 3 bytes past the last
// code, and writes up to 16 rows past the last that goes out.
__attribute__((target("avx512f,popcnt"))) inline size_t take_out_wide(uint32_t* all, size_t count,
                                                                      uint32_t* out, const uint8_t* codes,
                                                                      const uint32_t* side) {
  const __m512i words = _mm512_maskz_loadu_epi32(0xFF, side);
  const __m512i one = _mm512_set1_epi32(1);
  size_t kept = 0;
  size_t gone = 0;
  for (size_t first = 0; first < count; first += 16) {
    __mmask16 real = count - first >= 16 ? 0xFFFF : (1u << (count - first)) - 1;
    __m512i rows = _mm512_maskz_loadu_epi32(real, all + first);
    __m512i code =
        _mm512_and_si512(_mm512_mask_i32gather_epi32(one, real, rows, codes, 1), _mm512_set1_epi32(0xFF));
    __m512i word = _mm512_maskz_permutexvar_epi32(real, _mm512_maskz_srli_epi32(real, code, 5), words);
    __mmask16 goes = _mm512_test_epi32_mask(_mm512_maskz_rorv_epi32(real, word, code), one);
    __mmask16 stays = real & ~goes;
    _mm512_mask_storeu_epi32(all + kept, real, _mm512_maskz_compress_epi32(stays, rows));
    _mm512_storeu_si512(out + gone, _mm512_maskz_compress_epi32(goes, rows));
    kept += __builtin_popcount(stays);
    gone += __builtin_popcount(goes);
  }
  return gone;
}
#endif

inline size_t take_out_right(Rows rows, uint32_t* right, const Rule& rule, const Table& table) {
  size_t count = 0;
#ifdef __x86_64__
  const Column& column = table.columns[rule.cut.column];
  bool is_on_bytes = rule.oblique.empty() && table.is_dense() && column.fits_a_byte();
  if (is_on_bytes && 4 * rows.count > column.cells() && __builtin_cpu_supports("avx512f")) {
    uint32_t side[8] = {};
    with_test_of_codes(rule, table, [&](auto goes_right) {
      for (uint32_t code = 0; code < column.cells(); ++code)
        side[code / 32] |= uint32_t(goes_right(code)) << code % 32;
    });
    return take_out_wide(rows.first, rows.count, right, table.dense_bytes(rule.cut.column), side);
  }
#endif
  with_test(rule, table,
            [&](auto goes_right) { count = take_out(rows.first, rows.count, right, goes_right); });
  return count;
}

inline std::array<Rows, 2> partition(Rows rows, const Rule& rule, const Table& table,
                                     Scratch<uint32_t>& spare) {
  if (rows.count == 0) return {rows, rows};
  if (spare.size() < rows.count + 16) spare.resize(rows.count + 16);
  size_t rights = take_out_right(rows, spare.data(), rule, table);
  size_t lefts = rows.count - rights;
  std::copy_n(spare.data(), rights, rows.first + lefts);
  return {Rows{rows.first, lefts}, Rows{rows.first + lefts, rights}};
}

}  // namespace jaxclass
