// Plain SGD for the LeNet of lenet.py on 32×32 images, in float32.
//
// A batch is 16 images and a vector has 16 lanes, so lane b of every value belongs to image b and
// the network reads as if it ran on one image. Weights come in torch's order and shapes.

#include <math.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

#define LANES 16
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
        vec sums[6][4];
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

// pooled: [rows, half] to error: [2 rows, 2 half].
INLINE void unpool(const vec *pooled, const mask *winner, vec *error, int rows, int half) {
    EACH(y, rows) EACH(x, half) UNROLLED(k, 4)
        error[(2 * y + k / 2) * 2 * half + 2 * x + k % 2] =
            WHERE(winner[y * half + x] == k, pooled[y * half + x]);
}

// The second convolution's error, [16, 10, 10], taken back to its input, [6, 14, 14].
INLINE void convolve_back(const float *weights, const vec *error, vec *earlier) {
    EACH(y, 14) EACH(c, 6) {
        vec row[14];
        UNROLLED(x, 14) row[x] = (vec){0};
        EACH(dy, KERNEL) if (y >= dy && y - dy < 10) EACH(o, 16) {
            const float *tap = weights + ((o * 6 + c) * KERNEL + dy) * KERNEL;
            UNROLLED(x, 10) UNROLLED(dx, KERNEL)
                row[x + dx] += tap[dx] * error[(o * 10 + y - dy) * 10 + x];
        }
        UNROLLED(x, 14) earlier[(c * 14 + y) * 14 + x] = row[x];
    }
}

INLINE void convolve_update(float *weights, const vec *in, const vec *error,
                            int inputs, int outputs, int side, int block) {
    const int full = side - KERNEL + 1, taps = inputs * KERNEL * KERNEL;
    for (int first = 0; first < outputs; first += block) EACH(c, inputs) EACH(dy, KERNEL) {
        vec sums[4][KERNEL];
        UNROLLED(o, block) UNROLLED(dx, KERNEL) sums[o][dx] = (vec){0};
        EACH(y, full) _Pragma("GCC unroll 1") EACH(x, full) UNROLLED(o, block) UNROLLED(dx, KERNEL)
            sums[o][dx] += error[((first + o) * full + y) * full + x]
                * in[(c * side + y + dy) * side + x + dx];
        UNROLLED(o, block) UNROLLED(dx, KERNEL)
            weights[(first + o) * taps + (c * KERNEL + dy) * KERNEL + dx] -= total(&sums[o][dx]);
    }
    EACH(o, outputs) {
        vec sum = {0};
        EACH(i, full * full) sum += error[o * full * full + i];
        weights[outputs * taps + o] -= total(&sum);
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

// Updates the layer, and replaces its input, which came out of a ReLU, by that input's error.
INLINE void linear_back(float *weights, vec *in, const vec *error,
                        int inputs, int outputs, int block) {
    float by_image[LANES][400] __attribute__((aligned(64)));
    EACH(i, inputs) EACH(b, LANES) by_image[b][i] = in[i][b];
    for (int first = 0; first < inputs; first += block) {
        vec sums[16];
        UNROLLED(i, block) sums[i] = (vec){0};
        EACH(o, outputs) UNROLLED(i, block) sums[i] += weights[o * inputs + first + i] * error[o];
        UNROLLED(i, block) in[first + i] = WHERE(in[first + i] > 0, sums[i]);
    }
    EACH(o, outputs) {
        float *row = weights + o * inputs;
        const float *errors = (const float *)&error[o];
        int i = 0;
        for (; i + LANES <= inputs; i += LANES) {
            vec sum = {0};
            UNROLLED(b, LANES) sum += errors[b] * *(loose_vec *)&by_image[b][i];
            *(loose_vec *)&row[i] -= sum;
        }
        for (; i < inputs; i++) EACH(b, LANES) row[i] -= errors[b] * by_image[b][i];
        weights[outputs * inputs + o] -= total(&error[o]);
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
    vec error[6 * 28 * 28], pooled1_error[6 * 14 * 14];
    mask winner1[6 * 14 * 14], winner2[400];
    vec logits[];
} Values;

// One step for each 16 of `rows`. pixels: [images, 32, 32, 3]. Returns 0 if memory ran out.
int descend(float *conv1, int classes, const uint8_t *pixels, const int64_t *targets,
            const int64_t *rows, int count, float rate) {
    float *conv2 = conv1 + 6 * 76, *linear1 = conv2 + 16 * 151;
    float *linear2 = linear1 + 120 * 401, *linear3 = linear2 + 84 * 121;
    Values *v = aligned_alloc(sizeof(vec), sizeof(Values) + classes * sizeof(vec));
    if (!v) return 0;
    for (; count > 0; count -= LANES, rows += LANES) {
        // The spare lanes of a short batch repeat its images, and their error is scaled to zero.
        const int batch = count < LANES ? count : LANES;
        const uint8_t *images[LANES];
        EACH(b, LANES) images[b] = pixels + rows[b % batch] * 3 * 32 * 32;
        EACH(i, 32 * 32) {
            // Three bytes as one word, read so that the last pixel stays inside its image.
            int32_t words[LANES];
            const int back = i > 0;
            UNROLLED(b, LANES) memcpy(&words[b], images[b] + 3 * i - back, 4);
            mask packed;
            memcpy(&packed, words, sizeof packed);
            UNROLLED(c, 3) v->image[c * 32 * 32 + i] =
                (__builtin_convertvector(packed >> 8 * (c + back) & 255, vec) / 255 - 0.5f) * 4;
        }
        convolve(conv1, v->image, v->pooled1, v->winner1, 3, 6, 32, 6);
        convolve(conv2, v->pooled1, v->pooled2, v->winner2, 6, 16, 14, 4);
        linear(linear1, v->pooled2, v->hidden1, 400, 120, 12, 1);
        linear(linear2, v->hidden1, v->hidden2, 120, 84, 12, 1);
        linear(linear3, v->hidden2, v->logits, 84, classes, 1, 0);

        // The rate goes in here, so that each layer only subtracts what reaches it.
        EACH(b, LANES) cross_entropy(
            v->logits, classes, b, targets[rows[b % batch]], b < batch ? rate / batch : 0);
        linear_back(linear3, v->hidden2, v->logits, 84, classes, 12);
        linear_back(linear2, v->hidden1, v->hidden2, 120, 84, 12);
        linear_back(linear1, v->pooled2, v->hidden1, 400, 120, 16);
        unpool(v->pooled2, v->winner2, v->error, 16 * 5, 5);
        convolve_back(conv2, v->error, v->pooled1_error);
        convolve_update(conv2, v->pooled1, v->error, 6, 16, 14, 4);
        unpool(v->pooled1_error, v->winner1, v->error, 6 * 14, 14);
        convolve_update(conv1, v->image, v->error, 3, 6, 32, 3);
    }
    free(v);
    return 1;
}
