//! Judging answers: against another driver's where PTX is exact, and against the manual's bounds where it is not.

use crate::cases::Case;
use crate::float::{self, Format};
use crate::form::{Answers, Approximation, Form, Rule};
use crate::product;

/// How one form's answers compare.
#[derive(Default)]
pub struct Verdict {
    /// One line for each case that is wrong.
    pub mismatches: Vec<String>,
    /// The cases that PTX defines.
    pub compared: usize,
    /// The cases that pass with different NaNs.
    pub other_nans: usize,
}

impl Form {
    /// Compares two drivers' answers. For an approximate form, each must be within the bounds.
    pub fn compare(&self, expected: &Answers, actual: &Answers) -> Verdict {
        self.compare_excusing(expected, actual, |_, _, _| false)
    }

    /// `excuses` is asked about each wrong case, with its index and the answer that was expected.
    pub(crate) fn compare_excusing(
        &self,
        expected: &Answers,
        actual: &Answers,
        mut excuses: impl FnMut(usize, &Case, [u64; 2]) -> bool,
    ) -> Verdict {
        let mut verdict = Verdict::default();
        let cases = self.cases();
        let mut products = None;
        for (index, case) in cases.iter().enumerate().filter(|(_, case)| (self.defined)(case)) {
            let (expected, actual) = (expected[index], actual[index]);
            let problem = match self.rule {
                Rule::Approximate(rule) => {
                    let judge = |who, answer: [u64; 2]| Some(format!("{who} {}", self.miss(rule, case, answer[0])?));
                    judge("the second", actual).or_else(|| judge("the first", expected))
                }
                Rule::Product(product) => {
                    let products = products.get_or_insert_with(|| product::Expected::new(product, &cases));
                    let judge = |who, answer| Some(format!("{who} {}", products.miss(index, answer)?));
                    judge("the second", actual).or_else(|| judge("the first", expected))
                }
                _ if self.canonical(expected) == self.canonical(actual) => {
                    verdict.other_nans += usize::from(expected != actual);
                    None
                }
                _ => Some(format!(
                    "expected {}, got {}",
                    hex(&expected, self.outputs.len()),
                    hex(&actual, self.outputs.len())
                )),
            };
            verdict.compared += 1;
            if problem.is_some() && excuses(index, case, expected) {
                continue;
            }
            verdict
                .mismatches
                .extend(problem.map(|problem| format!("#{index} ({}): {problem}", hex(case, self.inputs.len()))));
        }
        verdict
    }

    /// A checksum of all that PTX defines in an exact form's answers.
    pub fn digest(&self, answers: &Answers) -> u32 {
        let mut hasher = crc32fast::Hasher::new();
        for (_, &answer) in self.cases().iter().zip(answers).filter(|(case, _)| (self.defined)(case)) {
            self.canonical(answer).iter().for_each(|value| hasher.update(&value.to_le_bytes()));
        }
        hasher.finalize()
    }

    /// The answer with every NaN made the same, if the form's NaNs are free.
    fn canonical(&self, mut answer: [u64; 2]) -> [u64; 2] {
        for (value, &ty) in answer.iter_mut().zip(&self.outputs) {
            let (Rule::AnyNan, Some(format)) = (self.rule, Format::of(ty)) else { continue };
            let width = float::lanes(ty).0;
            for (lane, _) in float::split(ty, *value).enumerate().filter(|&(_, bits)| format.is_nan(bits)) {
                *value |= float::mask(width) << (lane as u32 * width);
            }
        }
        answer
    }

    /// Says how `answer` breaks the rule, if it does.
    fn miss(&self, rule: Approximation, case: &Case, answer: u64) -> Option<String> {
        let ty = self.outputs[0];
        let format = Format::of(ty).expect("only floating-point forms are approximate");
        let normal = format.smallest_normal();
        let input = |bits| match format.value(bits) {
            value if rule.flushes && value.abs() < normal => 0_f64.copysign(value),
            value => value,
        };
        let mut lanes = float::split(ty, case[0]).zip(float::split(ty, case[1])).zip(float::split(ty, answer));
        lanes.find_map(|((a, b), bits)| {
            let (ideal, got) = ((rule.ideal)(input(a), input(b)), format.value(bits));
            // Subnormals are further apart than any relative bound.
            let bound = (rule.bound)(input(a), ideal).max(2.0 * format.value(1));
            let same_sign = got.is_sign_negative() == ideal.is_sign_negative();
            let close = match got {
                _ if ideal.is_nan() => got.is_nan(),
                _ if ideal.is_infinite() => got == ideal,
                _ if got.is_infinite() => same_sign && ideal.abs() + bound > format.value(format.infinity() - 1),
                0.0 if ideal == 0.0 => same_sign,
                0.0 if rule.flushes && ideal.abs() - bound < normal => true,
                _ => (got - ideal).abs() <= bound && !(rule.flushes && got != 0.0 && got.abs() < normal),
            };
            (!close).then(|| format!("gives {got:e} ({bits:#x}), not within {bound:.1e} of {ideal:e}"))
        })
    }
}

fn hex(values: &[u64], count: usize) -> String {
    values[..count].iter().map(|value| format!("{value:#x}")).collect::<Vec<_>>().join(", ")
}
