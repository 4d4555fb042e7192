// The generator of singa.engine.random, Philox4x32-10. It turns a counter of four words into a random block, in place.

FUNCTION void philox(uint *words, uint key_low, uint key_high) {
    UNROLL
    for (int turn = 0; turn < 10; turn++) {
        const uint a = words[0], c = words[2];
        words[0] = mul_hi(c, 0xCD9E8D57u) ^ words[1] ^ key_low;
        words[1] = c * 0xCD9E8D57u;
        words[2] = mul_hi(a, 0xD2511F53u) ^ words[3] ^ key_high;
        words[3] = a * 0xD2511F53u;
        key_low += 0x9E3779B9u;
        key_high += 0xBB67AE85u;
    }
}
