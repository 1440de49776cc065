//! Gathers each kernel's facts from PTX.

use cuvee_ptx::{Features, KernelInfo, Parameter, syntax};

use crate::facts::narrow;
use crate::{Error, KernelFacts, ModuleFacts, Obstacle, Param, TexelUses};

pub(crate) fn describe(text: &str) -> Result<ModuleFacts, Error> {
    let module = syntax::parse(text).map_err(|error| Error::Ptx(error.to_string()))?;
    Ok(ModuleFacts { kernels: module.kernels().into_iter().map(kernel).collect() })
}

fn kernel(info: KernelInfo) -> KernelFacts {
    let uses = |feature| info.features.contains(feature);
    let local_bytes = narrow(info.local_bytes);
    let obstacle = match info.external_symbols.first() {
        Some(name) => Some(Obstacle::ExternalSymbol(name.clone())),
        None if uses(Features::CLUSTERS) => Some(Obstacle::Clusters),
        None if local_bytes != 0 => Some(Obstacle::LocalMemory { bytes: local_bytes }),
        None if uses(Features::INDIRECT_CALLS) => Some(Obstacle::IndirectCall),
        None if uses(Features::UNBOUNDED_STACK) => Some(Obstacle::Stack),
        None => None,
    };
    KernelFacts {
        params: info.parameters.iter().map(Param::from).collect(),
        static_shared: narrow(info.shared_bytes),
        local_bytes,
        max_threads: info.bounds.max_threads,
        required_block: info.bounds.required_block,
        registers: None,
        uses_images: uses(Features::IMAGES),
        texels: TexelUses::assumed(uses(Features::CONVERTS_TEXELS)),
        reaches_variables: uses(Features::WRITABLE_VARIABLES),
        obstacle,
        name: info.name,
    }
}

impl From<&Parameter> for Param {
    fn from(parameter: &Parameter) -> Self {
        let &Parameter { offset, size, align, ty, .. } = parameter;
        let type_name = match size / ty.bytes().max(1) {
            ..=1 => ty.to_string(),
            count => format!("{ty}[{count}]"),
        };
        Self { offset, size, align, type_name: Some(type_name) }
    }
}
