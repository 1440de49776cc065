//! Where a shader may differ from NVIDIA's driver, by cause. A form that runs is excused only case by case.

use cuvee_client::{Adapter, vk};

use crate::Form;
use crate::cases::Case;
use crate::float::{Format, Type};
use crate::operands::Domain;

/// A part of the forms' names, the cause, and words that the refusal must have.
const REFUSED: &[(&str, &str, &str)] = &[
    ("call with recursion", "refused: a shader has no call stack", "recursion"),
    ("malloc and free", "refused: a shader has no heap", "`malloc`"),
    (".cas.b128", "refused: Vulkan has no 128-bit atomics", "128-bit atomic"),
    (".exch.b128", "refused: Vulkan has no 128-bit atomics", "128-bit atomic"),
];

const NVIDIA: vk::DriverId = vk::DriverId::NVIDIA_PROPRIETARY;

struct Exception {
    cause: &'static str,
    /// Whether a device has this cause.
    holds_on: fn(vk::DriverId, &vk::PhysicalDeviceFloatControlsProperties<'_>) -> bool,
    bears_on: fn(&Miss<'_>) -> bool,
}

const EXCEPTIONS: &[Exception] = &[
    Exception {
        cause: "the device flushes single-precision subnormals",
        holds_on: |driver, controls| driver != NVIDIA && controls.shader_denorm_preserve_float32 == vk::FALSE,
        bears_on: |miss| !miss.form.name.contains(".ftz") && miss.meets_subnormal("f32"),
    },
    Exception {
        cause: "NVIDIA's driver flushes single-precision subnormals in multiply-adds and `.sat`",
        holds_on: |driver, controls| driver == NVIDIA && controls.shader_denorm_preserve_float32 == vk::FALSE,
        bears_on: |miss| {
            let has = |part| miss.form.name.contains(part);
            ["fma.rn", "mad.rn", "mma.", ".sat"].into_iter().any(has) && !has(".ftz") && miss.meets_subnormal("f32")
        },
    },
    Exception {
        cause: "lavapipe flushes double-precision subnormals",
        holds_on: |driver, _| driver == vk::DriverId::MESA_LLVMPIPE,
        bears_on: |miss| miss.meets_subnormal("f64"),
    },
];

/// A case with a wrong answer.
pub struct Miss<'m> {
    pub form: &'m Form,
    pub index: usize,
    pub operands: &'m Case,
    pub expected: [u64; 2],
}

impl Miss<'_> {
    /// Whether an operand of this type is subnormal, or the result is, or it may be before it is rounded.
    fn meets_subnormal(&self, ty: Type) -> bool {
        let (Form { name, inputs, outputs, .. }, format) = (self.form, Format::of(ty).expect("the type is a float"));
        let (least, size) = (1 << format.fraction_bits, |bits: u64| bits & !format.sign());
        let constant = name.split_once(&format!(".{ty} d, a, ")).and_then(|(_, text)| text.parse::<f64>().ok());
        // Matrices of bf16 and tf32 are multiplied in single precision.
        let is_tiny_matrix = |it: &Domain| matches!(it, Domain::Elements(it) if it.has_subnormals(format, self.index));
        inputs.iter().any(is_tiny_matrix)
            || constant.is_some_and(|constant| constant != 0.0 && constant.abs() < format.smallest_normal())
            || inputs.iter().zip(self.operands).any(|(it, &bits)| it.ty() == ty && (1..least).contains(&size(bits)))
            || outputs.iter().zip(self.expected).any(|(&it, bits)| it == ty && (1..=least).contains(&size(bits)))
    }
}

/// Those that hold on one device.
pub struct Exceptions(Vec<&'static Exception>);

impl Exceptions {
    pub fn of(adapter: &Adapter) -> Self {
        let (driver, controls) = (adapter.query::<vk::PhysicalDeviceDriverProperties>().driver_id, adapter.query());
        Self(EXCEPTIONS.iter().filter(|exception| (exception.holds_on)(driver, &controls)).collect())
    }

    pub fn cause(&self, miss: &Miss<'_>) -> Option<&'static str> {
        self.0.iter().find(|exception| (exception.bears_on)(miss)).map(|exception| exception.cause)
    }
}

/// The cause for which a form must be refused, and words that the refusal must have.
pub fn refusal(form: &Form) -> Option<(&'static str, &'static str)> {
    REFUSED.iter().find(|(part, ..)| form.name.contains(part)).map(|&(_, cause, words)| (cause, words))
}
