//! Keeps each command to the error codes that vk.xml lists for it, whatever went wrong behind it.
//!
//! The other commands give only the driver's own code, `VK_ERROR_OUT_OF_HOST_MEMORY`, or the loss of the device.

use ash::vk::Result as Code;

use crate::error::Error;

/// A command's codes, beside `VK_ERROR_OUT_OF_HOST_MEMORY` and the two that any command may give.
pub struct Codes {
    listed: &'static [Code],
    /// For a cause that none of them describes.
    otherwise: Code,
}

pub const CREATE_MODULE_OR_FUNCTION: Codes = Codes { listed: &[], otherwise: Code::ERROR_INITIALIZATION_FAILED };

pub const END_COMMAND_BUFFER: Codes = Codes {
    listed: &[Code::ERROR_OUT_OF_DEVICE_MEMORY, Code::ERROR_INVALID_VIDEO_STD_PARAMETERS_KHR],
    otherwise: Code::ERROR_UNKNOWN,
};

pub const ALLOCATE_MEMORY: Codes = Codes {
    listed: &[
        Code::ERROR_INVALID_EXTERNAL_HANDLE,
        Code::ERROR_INVALID_OPAQUE_CAPTURE_ADDRESS,
        Code::ERROR_OUT_OF_DEVICE_MEMORY,
    ],
    otherwise: Code::ERROR_OUT_OF_DEVICE_MEMORY,
};

impl Codes {
    pub fn for_error(&self, error: &Error) -> Code {
        match error.code() {
            code @ (Code::ERROR_UNKNOWN | Code::ERROR_VALIDATION_FAILED_EXT) => code,
            code if self.listed.contains(&code) => code,
            // A lack of some resource must not look like bad input, which a program would not try again.
            Code::ERROR_OUT_OF_HOST_MEMORY
            | Code::ERROR_OUT_OF_DEVICE_MEMORY
            | Code::ERROR_TOO_MANY_OBJECTS
            | Code::ERROR_MEMORY_MAP_FAILED => Code::ERROR_OUT_OF_HOST_MEMORY,
            _ => self.otherwise,
        }
    }
}
