//! PTX text to a typed IR, in two levels.
//!
//! [`syntax`] reads any module, whatever its instructions, and says what each kernel takes and uses. [`lower`] turns
//! that tree into the [`ir`], in which names are resolved and every instruction has a meaning.
//!
//! [`remap`] edits the text instead, for a GPU whose textures are to read as Vulkan's do.

#![forbid(unsafe_code)]

mod error;
pub mod ir;
pub mod limits;
mod lower;
pub mod matrix;
pub mod remap;
pub mod syntax;
mod types;

pub use error::{Error, ErrorKind, Position};
pub use lower::{lower, unsupported};
pub use types::{Space, Type};
