//! Where a shader may differ from NVIDIA's driver, by cause. Each cause excuses single cases, and never a whole form.

use cuvee_client::{Adapter, vk};

use crate::Form;
use crate::float::{Format, Type};
use crate::form::Case;

struct Exception {
    cause: &'static str,
    /// Whether a device has this cause.
    holds_on: fn(vk::DriverId, &vk::PhysicalDeviceFloatControlsProperties<'_>) -> bool,
    /// Whether it bears on these operands, given the answer that was expected.
    bears_on: fn(&Form, &Case, [u64; 2]) -> bool,
}

const EXCEPTIONS: &[Exception] = &[
    Exception {
        cause: "the device flushes single-precision subnormals",
        holds_on: |_, controls| controls.shader_denorm_preserve_float32 == vk::FALSE,
        bears_on: |form, case, expected| !form.name.contains(".ftz") && meets_subnormal("f32", form, case, expected),
    },
    Exception {
        cause: "lavapipe flushes double-precision subnormals",
        holds_on: |driver, _| driver == vk::DriverId::MESA_LLVMPIPE,
        bears_on: |form, case, expected| meets_subnormal("f64", form, case, expected),
    },
];

/// Whether an operand of this type is subnormal, or the result is, or it may be before it is rounded.
fn meets_subnormal(ty: Type, form: &Form, case: &Case, expected: [u64; 2]) -> bool {
    let format = Format::of(ty).expect("the type is a float");
    let (least, size) = (1 << format.fraction_bits, |bits: u64| bits & !format.sign());
    form.inputs.iter().zip(case).any(|(domain, &bits)| domain.ty() == ty && (1..least).contains(&size(bits)))
        || form.outputs.iter().zip(expected).any(|(&output, bits)| output == ty && (1..=least).contains(&size(bits)))
}

/// Those that hold on one device.
pub struct Exceptions(Vec<&'static Exception>);

impl Exceptions {
    pub fn of(adapter: &Adapter) -> Self {
        let (driver, controls) = (adapter.query::<vk::PhysicalDeviceDriverProperties>().driver_id, adapter.query());
        Self(EXCEPTIONS.iter().filter(|exception| (exception.holds_on)(driver, &controls)).collect())
    }

    pub fn cause(&self, form: &Form, case: &Case, expected: [u64; 2]) -> Option<&'static str> {
        self.0.iter().find(|exception| (exception.bears_on)(form, case, expected)).map(|exception| exception.cause)
    }
}
