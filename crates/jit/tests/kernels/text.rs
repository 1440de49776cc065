//! The PTX around a test kernel's body.

pub const HEADER: &str = ".version 8.0\n.target sm_80\n.address_size 64\n";

/// A module with the kernel `k`. In `body`, `t` is the thread's index in its block, `words` is the buffer, and `own`
/// points to the thread's word in it. `r0` to `r7`, `d0` to `d3` and `p0` to `p3` are free.
pub fn kernel(declarations: &str, body: &str) -> String {
    format!(
        "{HEADER}{declarations}
        .entry k(.param .u64 buffer) {{
            .reg .b32 t, r<8>; .reg .b64 words, own, d<4>; .reg .pred p<4>;
            ld.param.u64 words, [buffer];
            mov.u32 t, %tid.x; mov.u32 r0, %ctaid.x; mov.u32 r1, %ntid.x; mad.lo.u32 r0, r0, r1, t;
            mad.wide.u32 own, r0, 4, words;
            {body}
        }}"
    )
}
