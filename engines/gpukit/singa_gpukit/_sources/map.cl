// The element-wise functions that NumPy and C define differently. map.py appends a kernel that calls them.

// Has the sign of the divisor, where fmod has that of the dividend.
FUNCTION float floor_remainder(float a, float b) {
    const float rest = fmod(a, b);
    return rest == 0.0f ? copysign(0.0f, b) : (rest < 0.0f) != (b < 0.0f) ? rest + b : rest;
}

// floor(a / b) would be one too large wherever the quotient rounds up to a whole number.
FUNCTION float floor_divide(float a, float b) {
    const float rest = fmod(a, b);
    const float nearly = (a - rest) / b - (rest != 0.0f && (rest < 0.0f) != (b < 0.0f) ? 1.0f : 0.0f);
    const float whole = floor(nearly);
    return b == 0.0f ? a / b : nearly == 0.0f ? copysign(0.0f, a / b) : nearly - whole > 0.5f ? whole + 1.0f : whole;
}
