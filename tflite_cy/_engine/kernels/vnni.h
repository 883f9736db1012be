/* The steps of products.h with VNNI, which multiplies four unsigned bytes by four signed ones.
 * The includer defines ENCODING and REGISTER. */
#define HAS_WORDS false

#ifdef TFE_EMULATION
#define ACCUMULATE(name, sum, a, b) sum = V(name##_epi32)(sum, a, b)
#else
/* With the intrinsics, GCC copies the sum to another register and back. */
#define ACCUMULATE(name, sum, a, b)                                                                \
    __asm__(ENCODING "vp" #name " %2, %1, %0" : "+" REGISTER(sum) : REGISTER(a), REGISTER(b))
#endif

#define ADD_WORD_PRODUCTS(sum, a, b) ACCUMULATE(dpwssd, sum, a, b)

INLINE TARGET void add_row(vint *sums, const uint8_t *source, const vint *weights, int vectors)
{
    const vint bytes = V(set1_epi32)(load_word_pair(source));
    UNROLL
    for (int v = 0; v < vectors; v++)
        ACCUMULATE(dpbusd, sums[v], bytes, weights[v]);
}
#define ADD_STEP add_row
