//! Which [`Features`] one instruction uses, as its text shows them.

use super::Instruction;
use crate::Features;

impl Instruction<'_> {
    /// Whether it is `tex`, `tld4` or `sust.p`.
    pub fn converts_texels(&self) -> bool {
        matches!(self.opcode, "tex" | "tld4") || (self.opcode == "sust" && self.modifiers.contains(&"p"))
    }

    /// What its opcode, its modifiers and its special registers use.
    pub(crate) fn features(&self) -> Features {
        let mut features = match self.opcode {
            "mapa" | "getctarank" | "clusterlaunchcontrol" => Features::CLUSTERS,
            "alloca" => Features::UNBOUNDED_STACK,
            "tex" | "tld4" | "txq" | "suld" | "sust" | "sured" | "suq" => Features::IMAGES,
            "mma" | "wmma" | "wgmma" | "ldmatrix" | "stmatrix" | "movmatrix" | "tcgen05" => Features::MATRICES,
            _ => Features::empty(),
        };
        features.set(Features::CONVERTS_TEXELS, self.converts_texels());
        let only_moves = matches!(self.opcode, "mov" | "ld" | "ldu" | "st" | "selp");
        features.set(Features::DOUBLE_PRECISION, !only_moves && self.modifiers.contains(&"f64"));
        if self.modifiers.iter().any(|modifier| modifier.contains("cluster")) {
            features |= Features::CLUSTERS;
        }
        self.operands.iter().for_each(|operand| operand.names(&mut |name| features |= register_features(name)));
        features
    }
}

/// What reading the special register `name` uses.
pub(crate) fn register_features(name: &str) -> Features {
    match name {
        "%envreg1" | "%envreg2" => Features::COOPERATIVE_LAUNCH,
        "%nclusterid" | "%is_explicit_cluster" => Features::CLUSTERS,
        _ if name.starts_with("%cluster") => Features::CLUSTERS,
        _ if name.starts_with("%reserved_smem_offset") => Features::RESERVED_SHARED,
        _ => Features::empty(),
    }
}
