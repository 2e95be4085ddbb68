/* SPDX-License-Identifier: MIT */
/* One group of 16 rows times 8 tokens, on a tensor core.
 *
 * The instruction sums exactly 32 products into int32, so it gives a group's dot products as they
 * are, and the scales follow. It does not matter which row or column is which, if both operands and
 * the result agree. So lane 4g + t takes octet t of the rows 2g and 2g + 1, and of token g, and all
 * that it loads is contiguous. It gets the sums of those rows for the tokens 2t and 2t + 1.
 */
#ifndef EL_FRAGMENT_CUH
#define EL_FRAGMENT_CUH

#include "el_dot.cuh"
#include "el_instructions.cuh"

#define EL_BAND 16u       /* rows that a warp takes at once */
#define EL_TOKEN_TILE 8u

/* A lane's share of a group, as it is loaded. The compiler drops what the format lacks. */
struct el_packed_fragment {
    int2 even, odd; /* by row; nibbles are only in x */
    int2 fifths;
    int sub_scales; /* two bytes */
};

struct el_fragment {
    int4 values;
    int even_scale, odd_scale;

    /* `sums` goes by row, then by token. */
    __device__ void add_to(int4 &sums, int2 octet, int2 multipliers) const
    {
        const int4 dots = el_mma(values, octet);
        sums.x += dots.x * even_scale * multipliers.x;
        sums.y += dots.y * even_scale * multipliers.y;
        sums.z += dots.z * odd_scale * multipliers.x;
        sums.w += dots.w * odd_scale * multipliers.y;
    }
};

/* An arithmetic right shift of four bytes whose low `bits` are clear. No byte carries. */
static __device__ __forceinline__ int el_lower_bytes(int raised, uint32_t bits)
{
    const uint32_t signs = 0x80808080u;
    return (int)(((((uint32_t)raised ^ signs) >> bits) + (signs - (signs >> bits))) ^ signs);
}

/* A lane's octet of an even row and the next, from some group on. */
template <uint32_t Format> struct el_pair_reader : el_row_reader<Format> {
    static __device__ uint32_t octet() { return el_thread_index() % EL_OCTETS; }

    __device__ el_pair_reader(const uint8_t *weights, const el_planes &planes, uint32_t row)
        : el_row_reader<Format>(weights, planes, row, octet())
    {
    }

    __device__ el_packed_fragment load(uint32_t group) const
    {
        const uint32_t cell = group * el_tile_rows(Format);
        const uint8_t *even = this->values + cell * el_vectors(Format) * EL_VECTOR_BYTES;
        el_packed_fragment found = {};
        if (Format == EL_FORMAT_INT8) {
            found.even = __ldg((const int2 *)even);
            found.odd = __ldg((const int2 *)(even + EL_VECTOR_BYTES));
        } else {
            found.even.x = __ldg((const int *)even);
            found.odd.x = __ldg((const int *)(even + EL_VECTOR_BYTES));
            found.sub_scales = __ldg((const short *)(this->sub_scales + cell));
        }
        if (Format == EL_FORMAT_INT5) {
            found.fifths = __ldg((const int2 *)(this->fifths + cell));
        }
        return found;
    }

    __device__ el_fragment unpack(const el_packed_fragment &packed) const
    {
        if (Format == EL_FORMAT_INT8) {
            const el_fragment whole = {
                make_int4(packed.even.x, packed.odd.x, packed.even.y, packed.odd.y), 1, 1};
            return whole;
        }
        const uint32_t bits = Format == EL_FORMAT_INT4 ? 4u : 3u, place = 2u * octet();
        const int2 even = el_raised_octet(packed.even.x, (uint32_t)packed.fifths.x >> place);
        const int2 odd = el_raised_octet(packed.odd.x, (uint32_t)packed.fifths.y >> place);
        const el_fragment lowered = {
            make_int4(el_lower_bytes(even.x, bits), el_lower_bytes(odd.x, bits),
                el_lower_bytes(even.y, bits), el_lower_bytes(odd.y, bits)),
            (int8_t)packed.sub_scales, packed.sub_scales >> 8};
        return lowered;
    }
};

#endif
