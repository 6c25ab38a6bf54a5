// Plain SGD for the LeNet of lenet.py on 32×32 images, in float32.
//
// A vector has 8 lanes, and lane b of every value belongs to image b, so the network reads as if it
// ran on one image. A batch is two such groups. Weights come in torch's order and shapes.

#include <math.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

#define BATCH 16
#define LANES 8
#define KERNEL 5
#define EACH(i, n) for (int i = 0; i < (n); i++)
// With sizes known and loops unrolled, the small arrays of sums below stay in registers.
#define UNROLLED(i, n) _Pragma("GCC unroll 16") EACH(i, n)
#define INLINE static inline __attribute__((always_inline))

typedef float vec __attribute__((vector_size(4 * LANES)));
typedef float loose_vec __attribute__((vector_size(4 * LANES), aligned(4), may_alias));
typedef int32_t mask __attribute__((vector_size(4 * LANES)));

#define WHERE(condition, values) ((vec)((condition) & (mask)(values)))

INLINE float total(const vec *values) {
    float sum = 0;
    UNROLLED(b, LANES) sum += (*values)[b];
    return sum;
}

// in: [inputs, side, side] to out: [outputs, half, half], through convolution, pooling and ReLU.
// `winner` says which corner of each 2×2 window came through, or -1 if the ReLU stopped it.
INLINE void convolve(const float *weights, const vec *in, vec *out, mask *winner,
                     int inputs, int outputs, int side, int block) {
    const int half = (side - KERNEL + 1) / 2, taps = inputs * KERNEL * KERNEL;
    const float *bias = weights + outputs * taps;
    EACH(y, half) EACH(x, half) for (int first = 0; first < outputs; first += block) {
        vec sums[3][4];
        UNROLLED(o, block) UNROLLED(k, 4) sums[o][k] = (vec){0} + bias[first + o];
        EACH(c, inputs) EACH(dy, KERNEL) _Pragma("GCC unroll 1") EACH(dx, KERNEL) {
            const vec *window = in + (c * side + 2 * y + dy) * side + 2 * x + dx;
            const float *tap = weights + first * taps + (c * KERNEL + dy) * KERNEL + dx;
            UNROLLED(o, block) UNROLLED(k, 4)
                sums[o][k] += tap[o * taps] * window[k / 2 * side + k % 2];
        }
        UNROLLED(o, block) {
            vec best = {0};
            mask corner = (mask){0} - 1;
            UNROLLED(k, 4) {
                mask better = sums[o][k] > best;
                best = (vec)((better & (mask)sums[o][k]) | (~better & (mask)best));
                corner = (better & k) | (~better & corner);
            }
            out[((first + o) * half + y) * half + x] = best;
            winner[((first + o) * half + y) * half + x] = corner;
        }
    }
}

// Pooling and ReLU leave an error at about one place in eight. So a convolution goes back over
// those places alone, for one image at a time, with a pixel's channels side by side: `width` floats.
#define ROW_VECTORS(width) ((KERNEL * (width) + LANES - 1) / LANES)
typedef union {
    vec vectors[KERNEL][ROW_VECTORS(LANES)];
    float values[KERNEL][ROW_VECTORS(LANES) * LANES];
} Filter;

#define EACH_TAP(inputs) EACH(c, inputs) EACH(dy, KERNEL) EACH(dx, KERNEL)
#define EACH_VECTOR(width) UNROLLED(dy, KERNEL) UNROLLED(n, ROW_VECTORS(width))

// in: [LANES, side, side, width]; error and winner: [outputs, half, half]. Subtracts the gradient
// from `next`, and adds the input's error, shaped like `in`, to `earlier` unless that is null.
INLINE void convolve_back(const float *weights, float *next, const float *in, float *earlier,
                          const vec *error, const mask *winner,
                          int inputs, int outputs, int side, int width) {
    const int half = (side - KERNEL + 1) / 2, taps = inputs * KERNEL * KERNEL;
    EACH(o, outputs) {
        int places[LANES * 14 * 14], found = 0;
        float errors[LANES * 14 * 14];
        EACH(y, half) EACH(x, half) {
            const int at = (o * half + y) * half + x;
            const mask image = {0, 1, 2, 3, 4, 5, 6, 7}, k = winner[at];
            const mask place = ((image * side + 2 * y + (k >> 1)) * side + 2 * x + (k & 1)) * width;
            UNROLLED(b, LANES) {
                places[found] = place[b];
                errors[found] = error[at][b];
                found += k[b] >= 0;
            }
        }
        Filter sums = {0}, filter = {0};
        float sum = 0;
        EACH(i, found) {
            const float *window = in + places[i];
            sum += errors[i];
            EACH_VECTOR(width)
                sums.vectors[dy][n] += errors[i] * ((loose_vec *)(window + dy * side * width))[n];
        }
        next[outputs * taps + o] -= sum;
        EACH_TAP(inputs) {
            const int tap = o * taps + (c * KERNEL + dy) * KERNEL + dx;
            next[tap] -= sums.values[dy][dx * width + c];
            filter.values[dy][dx * width + c] = weights[tap];
        }
        if (earlier) EACH(i, found) {
            float *window = earlier + places[i];
            const float scale = errors[i];
            EACH_VECTOR(width)
                ((loose_vec *)(window + dy * side * width))[n] += scale * filter.vectors[dy][n];
        }
    }
}

INLINE void linear(const float *weights, const vec *in, vec *out,
                   int inputs, int outputs, int block, int relu) {
    for (int first = 0; first < outputs; first += block) {
        vec sums[12];
        UNROLLED(o, block) sums[o] = (vec){0} + weights[outputs * inputs + first + o];
        EACH(i, inputs) UNROLLED(o, block) sums[o] += weights[(first + o) * inputs + i] * in[i];
        UNROLLED(o, block) out[first + o] = relu ? WHERE(sums[o] > 0, sums[o]) : sums[o];
    }
}

// Subtracts the gradient from `next`, and replaces the input, a ReLU's output, by its error.
INLINE void linear_back(const float *weights, float *next, vec *in, const vec *error,
                        int inputs, int outputs, int block) {
    float by_image[LANES][400] __attribute__((aligned(64)));
    EACH(i, inputs) EACH(b, LANES) by_image[b][i] = in[i][b];
    for (int first = 0; first < inputs; first += block) {
        vec sums[12];
        UNROLLED(i, block) sums[i] = (vec){0};
        EACH(o, outputs) UNROLLED(i, block) sums[i] += weights[o * inputs + first + i] * error[o];
        UNROLLED(i, block) in[first + i] = WHERE(in[first + i] > 0, sums[i]);
    }
    EACH(o, outputs) {
        float *row = next + o * inputs;
        const float *errors = (const float *)&error[o];
        int i = 0;
        for (; i + LANES <= inputs; i += LANES) {
            vec sum = {0};
            UNROLLED(b, LANES) sum += errors[b] * *(loose_vec *)&by_image[b][i];
            *(loose_vec *)&row[i] -= sum;
        }
        for (; i < inputs; i++) EACH(b, LANES) row[i] -= errors[b] * by_image[b][i];
        next[outputs * inputs + o] -= total(&error[o]);
    }
}

// Replaces one image's logits by the gradient of its cross-entropy, times `scale`.
static void cross_entropy(vec *logits, int classes, int b, int64_t target, float scale) {
    float top = logits[0][b], sum = 0;
    EACH(c, classes) top = logits[c][b] > top ? logits[c][b] : top;
    EACH(c, classes) sum += logits[c][b] = expf(logits[c][b] - top);
    EACH(c, classes) logits[c][b] = (logits[c][b] / sum - (c == target)) * scale;
}

typedef struct {
    vec image[3 * 32 * 32], pooled1[6 * 14 * 14], pooled2[400], hidden1[120], hidden2[84];
    mask winner1[6 * 14 * 14], winner2[400];
    // The same image by image, for `convolve_back`. It reads one float past the last picture.
    float pictures[LANES * 32 * 32 * 3 + LANES];
    float maps[LANES][14 * 14][LANES], map_errors[LANES][14 * 14][LANES];
    vec logits[];
} Values;

enum {
    CONV2 = 6 * 76,
    LINEAR1 = CONV2 + 16 * 151,
    LINEAR2 = LINEAR1 + 120 * 401,
    LINEAR3 = LINEAR2 + 84 * 121,
};

// Subtracts `scale` times the summed gradient of up to 8 images from `next`.
static void learn(Values *v, const float *weights, float *next, int classes, const uint8_t *pixels,
                  const int64_t *targets, const int64_t *rows, int count, float scale) {
    // Spare lanes repeat the images, and their error is scaled to zero.
    EACH(b, LANES) {
        const uint8_t *restrict bytes = pixels + rows[b % count] * 3072;
        float *restrict picture = v->pictures + b * 3072;
        EACH(i, 3072) picture[i] = bytes[i] * (4 / 255.0f) - 2;
    }
    EACH(i, 32 * 32) UNROLLED(c, 3) UNROLLED(b, LANES)
        v->image[c * 32 * 32 + i][b] = v->pictures[b * 3072 + 3 * i + c];
    convolve(weights, v->image, v->pooled1, v->winner1, 3, 6, 32, 3);
    convolve(weights + CONV2, v->pooled1, v->pooled2, v->winner2, 6, 16, 14, 2);
    linear(weights + LINEAR1, v->pooled2, v->hidden1, 400, 120, 12, 1);
    linear(weights + LINEAR2, v->hidden1, v->hidden2, 120, 84, 12, 1);
    linear(weights + LINEAR3, v->hidden2, v->logits, 84, classes, 1, 0);

    EACH(b, LANES)
        cross_entropy(v->logits, classes, b, targets[rows[b % count]], b < count ? scale : 0);
    linear_back(weights + LINEAR3, next + LINEAR3, v->hidden2, v->logits, 84, classes, 12);
    linear_back(weights + LINEAR2, next + LINEAR2, v->hidden1, v->hidden2, 120, 84, 12);
    linear_back(weights + LINEAR1, next + LINEAR1, v->pooled2, v->hidden1, 400, 120, 10);
    memset(v->map_errors, 0, sizeof v->map_errors);
    EACH(i, 14 * 14) UNROLLED(c, 6) UNROLLED(b, LANES)
        v->maps[b][i][c] = v->pooled1[c * 14 * 14 + i][b];
    convolve_back(weights + CONV2, next + CONV2, (float *)v->maps, (float *)v->map_errors,
                  v->pooled2, v->winner2, 6, 16, 14, LANES);
    EACH(i, 14 * 14) UNROLLED(c, 6) UNROLLED(b, LANES)
        v->pooled1[c * 14 * 14 + i][b] = v->map_errors[b][i][c];
    convolve_back(weights, next, v->pictures, NULL, v->pooled1, v->winner1, 3, 6, 32, 3);
}

// One step for each 16 of `rows`. pixels: [images, 32, 32, 3]. Returns 0 if memory ran out.
int descend(float *weights, int classes, const uint8_t *pixels, const int64_t *targets,
            const int64_t *rows, int count, float rate) {
    const size_t size = sizeof(Values) + classes * sizeof(vec);
    const size_t weight_bytes = (LINEAR3 + 85 * classes) * sizeof(float);
    Values *v = aligned_alloc(sizeof(vec), size);
    float *before = malloc(weight_bytes);
    const int allocated = v && before;
    if (allocated) memset(v, 0, size);
    for (; allocated && count > 0; count -= BATCH, rows += BATCH) {
        const int batch = count < BATCH ? count : BATCH;
        memcpy(before, weights, weight_bytes);
        for (int first = 0; first < batch; first += LANES)
            learn(v, before, weights, classes, pixels, targets, rows + first,
                  batch - first < LANES ? batch - first : LANES, rate / batch);
    }
    free(v);
    free(before);
    return allocated;
}
