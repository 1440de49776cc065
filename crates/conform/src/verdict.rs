//! How a case ends, and each of its forms.

use std::fmt::{self, Display};

use serde::{Deserialize, Serialize};

/// How a case or a form ended, with a remark that may be empty, the fault, or the reason.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(into = "Fields", from = "Fields")]
pub enum Verdict {
    Pass(String),
    Fail(String),
    /// It was not tried.
    Skip(String),
    /// Cuvee or the driver declined valid work, or gave other values in a way that is documented.
    Refused(String),
}

/// One of the formats, shapes or other variants that a case tries in turn.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Form {
    pub name: String,
    #[serde(flatten)]
    pub verdict: Verdict,
}

/// The error that ends a case or a form as something other than a failure.
#[derive(Debug)]
pub(crate) enum Stop {
    Skip(String),
    Refused(String),
}

impl Display for Stop {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (Self::Skip(reason) | Self::Refused(reason)) = self;
        f.write_str(reason)
    }
}

impl std::error::Error for Stop {}

impl From<anyhow::Result<()>> for Verdict {
    fn from(result: anyhow::Result<()>) -> Self {
        match result.map_err(anyhow::Error::downcast) {
            Ok(()) => Self::Pass(String::new()),
            Err(Ok(Stop::Skip(reason))) => Self::Skip(reason),
            Err(Ok(Stop::Refused(reason))) => Self::Refused(reason),
            Err(Err(error)) => Self::Fail(format!("{error:#}")),
        }
    }
}

/// A verdict in JSON. Its readers know three results, so a refusal is a skip with one more field.
#[derive(Serialize, Deserialize)]
struct Fields {
    result: Kind,
    detail: String,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    refused: bool,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
enum Kind {
    Pass,
    Fail,
    Skip,
}

impl From<Verdict> for Fields {
    fn from(verdict: Verdict) -> Self {
        let refused = matches!(verdict, Verdict::Refused(_));
        let (result, detail) = match verdict {
            Verdict::Pass(note) => (Kind::Pass, note),
            Verdict::Fail(fault) => (Kind::Fail, fault),
            Verdict::Skip(reason) | Verdict::Refused(reason) => (Kind::Skip, reason),
        };
        Self { result, detail, refused }
    }
}

impl From<Fields> for Verdict {
    fn from(Fields { result, detail, refused }: Fields) -> Self {
        match result {
            Kind::Pass => Self::Pass(detail),
            Kind::Fail => Self::Fail(detail),
            Kind::Skip if refused => Self::Refused(detail),
            Kind::Skip => Self::Skip(detail),
        }
    }
}
