void step(float **weights, const float **gradients, const long *lengths, int count, float rate) {
    for (int item = 0; item < count; item++)
        for (long i = 0; i < lengths[item]; i++)
            weights[item][i] -= rate * gradients[item][i];
}
