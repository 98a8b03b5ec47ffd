"""CUDA sources and projects that several test modules build."""

WAIT = 'asm volatile("griddepcontrol.wait;" ::: "memory");'
KERNEL = """\
__noinline__ __device__ float peek(const float *x) { return *(volatile const float *)x; }

{{ signature }} {
    __shared__ float tile[256];
    int64_t i = blockIdx.x * 256 + threadIdx.x;
    float early = 2;
    tile[threadIdx.x] = 0;
    __syncthreads();
    BODY
    tile[threadIdx.x] = early * x[i] + x[0];
    __syncthreads();
    out[i] = tile[threadIdx.x ^ 1];
}
"""

DOUBLE = """\
{{ signature }} {
    if (int64_t i = blockIdx.x * blockDim.x + threadIdx.x; i < n)
        out[i] = 2 * x[i];
}
"""


def kernel(project, text=DOUBLE, source="main.cu.j2", top="", **keys):
    keys = {"targets": "sm_90", "grid": "cdiv(n, 256)", "block": 256} | keys
    lines = "".join(f"{key}: {value}\n" for key, value in keys.items())
    project.kernel(text=text, source=source, top=top, keys=lines)
    return project


def ptx(project):
    (path,) = project.root.glob("generated/double/*/kernel.ptx")
    return path.read_text()
