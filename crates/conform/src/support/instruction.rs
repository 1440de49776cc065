//! A kernel that runs one written instruction for each probe, for forms that `gpu/images.cu` lacks.

use anyhow::Result;

use super::probe::Prober;

impl Prober<'_> {
    /// Makes `ptx` what [`Op::Written`](super::probe::Op::Written) runs, and nothing else runs after this.
    ///
    /// It has the handle in `h`, the probe in `layer`, `x`, `y`, `z` and `level`, and the data in `d0` to `d3`, which
    /// become the result. It may use `s0` to `s3`, of 16 bits, and `w0` and `w1`, of 64.
    pub fn write_kernel(&mut self, ptx: &str) -> Result<()> {
        let loads = ["layer", "x", "y", "z", "level", "d0", "d1", "d2", "d3"].iter().enumerate();
        let loads: String = loads.map(|(word, name)| format!("ld.global.b32 {name}, [at + {}];\n", 4 * word)).collect();
        let text = format!(
            ".version 8.0
            .target sm_80
            .address_size 64
            .visible .entry written(.param .u64 handle, .param .u64 probes, .param .u64 results, .param .u32 count,
                                    .param .u32 ops, .param .u32 shapes) {{
                .reg .pred idle;
                .reg .b16 s<4>;
                .reg .b32 block, index, total, layer, x, y, z, level, d<4>;
                .reg .b64 h, at, w<2>;
                mov.u32 block, %ctaid.x;
                mov.u32 index, %tid.x;
                mad.lo.u32 index, block, 64, index;
                ld.param.u32 total, [count];
                setp.ge.u32 idle, index, total;
                @idle ret;
                ld.param.u64 h, [handle];
                ld.param.u64 at, [probes];
                mad.wide.u32 at, index, 36, at;
                {loads}
                {ptx}
                ld.param.u64 at, [results];
                mad.wide.u32 at, index, 16, at;
                st.global.v4.b32 [at], {{d0, d1, d2, d3}};
                ret;
            }}\n\0"
        );
        self.kernel = self.module(text.as_bytes())?.function("written")?;
        Ok(())
    }
}
