//! Why a kernel has no shader.

/// It reads as the reason in the layer's and the tool's messages.
#[derive(Clone, Debug, thiserror::Error)]
pub enum Refusal {
    #[error("the module has no kernel named `{0}`")]
    NoSuchKernel(String),
    #[error(transparent)]
    MiddleEnd(#[from] cuvee_ssa::Error),
    #[error("line {line}: {what} cannot be translated to a shader")]
    Untranslatable { line: u32, what: String },
    #[error("line {line}: {what} needs `{feature}`, which the device lacks")]
    DeviceLacks { line: u32, what: String, feature: &'static str },
    #[error("{0}")]
    BeyondLimit(String),
}
