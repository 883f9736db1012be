/* The ops with which MediaPipe's attention models look closer at a part of a face: one finds the
 * region, one samples it, and one maps what was found there back to the whole image.
 *
 * A matrix is 4 x 4, from a region's coordinates to the image's. Only its first two rows matter.
 */
#include "kernel.h"

enum { MATRIX_SIZE = 16 };

static bool has_matrix_for_each(const tflk_tensor *matrices, const tflk_tensor *batch)
{
    return RANK(matrices) >= 2 && LAST_DIM(matrices) == 4 && DIM(matrices, RANK(matrices) - 2) == 4
           && product(matrices, 0, RANK(matrices) - 2) == DIM(batch, 0);
}

static float mapped(const float row[4], float x, float y)
{
    return row[0] * x + row[1] * y + row[3];
}

/* Landmarks2TransformMatrix. `packed` has the numbers of the two landmarks that give the region's
 * angle, and then of those that it must hold. */

enum { HEIGHT, WIDTH, SCALE_Y, SCALE_X, TARGET_ANGLE, INDEX_COUNT };

static const char *measure_region(tflk_site *site, tflk_form *result)
{
    const tflk_tensor *landmarks = INPUT(0);
    const int32_t *indices = site->packed;
    if (RANK(landmarks) != 3 || DIM(landmarks, 2) != 3)
        return "the landmarks need the shape (batch, count, 3)";
    for (ptrdiff_t at = 0; at < (ptrdiff_t)site->settings[INDEX_COUNT]; at++)
        if (indices[at] < 0 || indices[at] >= DIM(landmarks, 1))
            return "its options name a landmark that the input does not have";
    *result = (tflk_form){3, {DIM(landmarks, 0), 4, 4}};
    return NULL;
}

typedef struct { double low, high; } span;

/* A NaN stays, so that it shows in the result. */
static span widened(span old, double value)
{
    return (span){value < old.low || isnan(value) ? value : old.low,
                  value > old.high ? value : old.high};
}

static void find_region(tflk_site *site, const float (*points)[3], float *matrix)
{
    const double *settings = site->settings;
    const int32_t *indices = site->packed;
    const float *left = points[indices[0]], *right = points[indices[1]];
    const double angle =
        atan2((double)right[1] - left[1], (double)right[0] - left[0]) - settings[TARGET_ANGLE];
    const double cosine = cos(angle), sine = sin(angle);
    span along = {INFINITY, -INFINITY}, across = along;
    for (ptrdiff_t at = 2; at < (ptrdiff_t)settings[INDEX_COUNT]; at++) {
        const float *point = points[indices[at]];
        along = widened(along, cosine * point[0] + sine * point[1]);
        across = widened(across, cosine * point[1] - sine * point[0]);
    }
    /* The region's size and its corner, on its own axes. */
    const double width = (along.high - along.low) * settings[SCALE_X];
    const double height = (across.high - across.low) * settings[SCALE_Y];
    const double x = (along.low + along.high - width) / 2;
    const double y = (across.low + across.high - height) / 2;
    const double step_x = width / settings[WIDTH], step_y = height / settings[HEIGHT];
    const double rows[MATRIX_SIZE] = {
        cosine * step_x, -sine * step_y,  0, cosine * x - sine * y,
        sine * step_x,   cosine * step_y, 0, sine * x + cosine * y,
        0,               0,               1, 0,
        0,               0,               0, 1,
    };
    for (int at = 0; at < MATRIX_SIZE; at++)
        matrix[at] = (float)rows[at];
}

static int find_regions(tflk_site *site)
{
    const float(*points)[3] = (const float(*)[3])INPUT(0)->data;
    for (ptrdiff_t item = 0; item < DIM(INPUT(0), 0); item++)
        find_region(site, points + item * DIM(INPUT(0), 1),
                    (float *)OUTPUT(0)->data + item * MATRIX_SIZE);
    return TFLK_OK;
}

/* TransformTensorBilinear. Its settings are HEIGHT and WIDTH. */

static const char *measure_samples(tflk_site *site, tflk_form *result)
{
    const tflk_tensor *image = INPUT(0);
    if (RANK(image) != 4 || !DIM(image, 1) || !DIM(image, 2))
        return "the image needs the shape (batch, height, width, channels), with some pixels";
    if (!has_matrix_for_each(INPUT(1), image))
        return "it needs a 4 x 4 matrix for each image";
    *result = (tflk_form){4, {DIM(image, 0), (ptrdiff_t)site->settings[HEIGHT],
                              (ptrdiff_t)site->settings[WIDTH], DIM(image, 3)}};
    return NULL;
}

static void sample(const tflk_tensor *image, const float *pixels, double x, double y, float *output)
{
    const ptrdiff_t height = DIM(image, 1), width = DIM(image, 2), channels = DIM(image, 3);
    if (!(x >= 0 && x <= (double)(width - 1) && y >= 0 && y <= (double)(height - 1))) {
        for (ptrdiff_t c = 0; c < channels; c++)
            output[c] = isnan(x) || isnan(y) ? NAN : 0;
        return;
    }
    const ptrdiff_t column = (ptrdiff_t)x, row = (ptrdiff_t)y;
    const float right = (float)(x - (double)column), down = (float)(y - (double)row);
    /* A neighbour past the edge has no weight. */
    const ptrdiff_t next = column + 1 < width ? channels : 0;
    const float *upper = pixels + (row * width + column) * channels;
    const float *lower = upper + (row + 1 < height ? width * channels : 0);
    for (ptrdiff_t c = 0; c < channels; c++)
        output[c] = (1 - down) * ((1 - right) * upper[c] + right * upper[c + next])
                    + down * ((1 - right) * lower[c] + right * lower[c + next]);
}

static int sample_regions(tflk_site *site)
{
    const tflk_tensor *image = INPUT(0), *result = OUTPUT(0);
    float *output = result->data;
    for (ptrdiff_t item = 0; item < DIM(image, 0); item++) {
        const float *pixels = (const float *)image->data + item * product(image, 1, 4);
        float rows[2][4];
        memcpy(rows, (const float *)INPUT(1)->data + item * MATRIX_SIZE, sizeof rows);
        /* The matrix maps the centres of pixels, which lie half a step past their numbers. */
        for (int at = 0; at < 2; at++)
            rows[at][3] = (float)(rows[at][3] + ((double)rows[at][0] + rows[at][1] - 1) / 2);
        for (ptrdiff_t y = 0; y < DIM(result, 1); y++)
            for (ptrdiff_t x = 0; x < DIM(result, 2); x++, output += DIM(result, 3))
                sample(image, pixels, mapped(rows[0], (float)x, (float)y),
                       mapped(rows[1], (float)x, (float)y), output);
    }
    return TFLK_OK;
}

/* TransformLandmarks. A third coordinate is left as it is. */

static const char *measure_landmarks(tflk_site *site, tflk_form *result)
{
    const tflk_tensor *landmarks = INPUT(0);
    if (RANK(landmarks) != 3 || DIM(landmarks, 2) < 2 || DIM(landmarks, 2) > 3)
        return "the landmarks need the shape (batch, count, 2 or 3)";
    if (!has_matrix_for_each(INPUT(1), landmarks))
        return "it needs a 4 x 4 matrix for each set of landmarks";
    *result = (tflk_form){3, {DIM(landmarks, 0), DIM(landmarks, 1), DIM(landmarks, 2)}};
    return NULL;
}

static int map_landmarks(tflk_site *site)
{
    const tflk_tensor *landmarks = INPUT(0);
    const ptrdiff_t count = DIM(landmarks, 1), axes = DIM(landmarks, 2);
    const float *point = landmarks->data, *matrix = INPUT(1)->data;
    float *output = OUTPUT(0)->data;
    for (ptrdiff_t item = 0; item < DIM(landmarks, 0); item++, matrix += MATRIX_SIZE)
        for (ptrdiff_t at = 0; at < count; at++, point += axes, output += axes) {
            output[0] = mapped(matrix, point[0], point[1]);
            output[1] = mapped(matrix + 4, point[0], point[1]);
            if (axes == 3)
                output[2] = point[2];
        }
    return TFLK_OK;
}

const tflk_kernel tflk_landmarks_to_matrix = {
    .ops = "Landmarks2TransformMatrix", .measure = measure_region, .invoke = find_regions,
};
const tflk_kernel tflk_transform_tensor = {
    .ops = "TransformTensorBilinear", .measure = measure_samples, .invoke = sample_regions,
};
const tflk_kernel tflk_transform_landmarks = {
    .ops = "TransformLandmarks", .measure = measure_landmarks, .invoke = map_landmarks,
};
