//! The layer's one error type: a code for the program, and a sentence for the person.

use std::fmt::{self, Display};

use ash::vk;

pub type Result<T, E = Error> = std::result::Result<T, E>;

#[derive(Clone, Debug)]
pub struct Error {
    code: vk::Result,
    message: Box<str>,
}

impl Error {
    pub fn new(code: vk::Result, message: impl Display) -> Self {
        Self { code, message: message.to_string().into() }
    }

    /// Something that the program asked for cannot be done.
    pub fn refused(message: impl Display) -> Self {
        Self::new(vk::Result::ERROR_INITIALIZATION_FAILED, message)
    }

    pub fn code(&self) -> vk::Result {
        self.code
    }

    /// Whether it says no more than the driver's code does.
    pub fn is_bare(&self) -> bool {
        self.message == Self::from(self.code).message
    }

    pub fn with_code(self, code: vk::Result) -> Self {
        Self { code, ..self }
    }
}

impl Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)
    }
}

impl From<vk::Result> for Error {
    fn from(code: vk::Result) -> Self {
        Self::new(code, format_args!("VK_{code:?}"))
    }
}

impl From<cuvee_binary::Error> for Error {
    fn from(error: cuvee_binary::Error) -> Self {
        Self::refused(error)
    }
}

impl From<cuvee_spirv::Refusal> for Error {
    fn from(refusal: cuvee_spirv::Refusal) -> Self {
        Self::refused(refusal)
    }
}

impl From<libloading::Error> for Error {
    /// The source has the dynamic linker's own words.
    fn from(error: libloading::Error) -> Self {
        std::error::Error::source(&error).map_or_else(|| Self::refused(&error), Self::refused)
    }
}

pub trait Context<T> {
    /// Puts what was being done in front of an error's message.
    fn context(self, doing: impl Display) -> Result<T>;
}

impl<T, E: Into<Error>> Context<T> for Result<T, E> {
    fn context(self, doing: impl Display) -> Result<T> {
        self.map_err(|error| {
            let error = error.into();
            Error::new(error.code, format_args!("{doing}: {error}"))
        })
    }
}
