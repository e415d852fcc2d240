//! Operations of libtorch that tch leaves out.

use tch::Tensor;
use torch_sys::C_tensor;

use super::text::Text as Error;

type Pointer = *const C_tensor;

#[repr(C)]
pub struct AdamW {
    pub learning_rate: f64,
    pub betas: [f64; 2],
    pub epsilon: f64,
    pub weight_decay: f64,
}

unsafe extern "C" {
    fn nibble_flash_attention(
        heads: &[Pointer; 3],
        cu_seqlens: Pointer,
        max_seqlen: i64,
        window: i64,
        out: *mut C_tensor,
    ) -> Error;
    fn nibble_addmm(
        out: *mut C_tensor,
        left: Pointer,
        right: Pointer,
        kept: f64,
        scale: f64,
    ) -> Error;
    fn nibble_joint_norm(tensors: *const Pointer, count: usize, out: *mut C_tensor) -> Error;
    fn nibble_adamw(
        slots: *const Pointer,
        count: usize,
        settings: &AdamW,
        scalars: &[Pointer; 3],
    ) -> Error;
}

/// Runs causal varlen flash attention over all sequences at once. `heads` holds the queries, keys
/// and values, `[tokens, heads, head_dim]` each, in half precision on a GPU. `cu_seqlens` is where
/// each sequence begins and the last ends, in i32.
pub fn flash_attention(
    heads: &[Tensor; 3],
    cu_seqlens: &Tensor,
    max_seqlen: i64,
    window: Option<i64>,
) -> Tensor {
    let heads = heads.each_ref().map(Tensor::as_ptr);
    let mut out = Tensor::new();
    // SAFETY: the tensors outlive the call.
    unsafe {
        nibble_flash_attention(
            &heads,
            cu_seqlens.as_ptr(),
            max_seqlen,
            window.unwrap_or(0),
            out.as_mut_ptr(),
        )
    }
    .report();
    out
}

/// Writes `scale × left @ right` to `out`, or adds it. The scale is applied by the product itself.
pub fn scaled_matmul(out: &mut Tensor, [left, right]: [&Tensor; 2], scale: f64, adds: bool) {
    // SAFETY: the tensors outlive the call.
    unsafe { nibble_addmm(out.as_mut_ptr(), left.as_ptr(), right.as_ptr(), adds.into(), scale) }
        .report();
}

/// Returns the L2 norm of all the tensors' elements together.
pub fn joint_norm(tensors: &[Tensor]) -> Tensor {
    let pointers = Vec::from_iter(tensors.iter().map(Tensor::as_ptr));
    let mut out = Tensor::new();
    // SAFETY: the tensors outlive the call.
    unsafe { nibble_joint_norm(pointers.as_ptr(), pointers.len(), out.as_mut_ptr()) }.report();
    out
}

impl AdamW {
    /// Runs libtorch's fused AdamW. Each slot holds a parameter, its gradient, and its two moments.
    /// Gradients are divided by `divisor` first.
    pub fn update(&self, slots: &[[Tensor; 4]], update: u64, divisor: &Tensor, is_sound: &Tensor) {
        if slots.is_empty() {
            return;
        }
        let update = divisor.full_like(update as f64);
        let skips = is_sound.logical_not().to_kind(divisor.kind());
        let pointers = Vec::from_iter(slots.iter().flatten().map(Tensor::as_ptr));
        // SAFETY: the tensors outlive the call, and there are four for each slot.
        unsafe {
            nibble_adamw(
                pointers.as_ptr(),
                slots.len(),
                self,
                &[&update, divisor, &skips].map(Tensor::as_ptr),
            )
        }
        .report();
    }
}
