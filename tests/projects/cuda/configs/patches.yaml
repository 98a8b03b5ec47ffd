inputs:
  x: float32[batch, h, w, 8]
  size: int32
  stride: int32
  padding: int32
outputs:
  out: float32[size, size, batch, ho, wo, 8]
sizes:
  ho: (h + 2 * padding - size) // stride + 1
  wo: (w + 2 * padding - size) // stride + 1
requires: [size > 0, stride > 0, padding >= 0, ho > 0, wo > 0]
reference: references.py:patches
shapes: {batch: 3, h: 20, w: 31, size: 3, stride: 2, padding: 1}
implementations:
  gathered:
    backend: cuda
    source: patches.cu
    targets: sm_90
    let:
      pixels: batch * ho * wo
      pixels_in_tile: min(pixels, 32)
    descriptors:
      windows:
        tensor: x
        block: [pixels_in_tile, 8]
        windows: {size: [size, size], stride: [stride, stride], padding: [padding, padding]}
    call: [windows, out, int32(pixels), int32(ho), int32(wo), stride, padding]
    grid: [cdiv(pixels, 32), size, size]
    block: [8, pixels_in_tile]
