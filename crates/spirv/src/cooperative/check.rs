//! A kernel of `mma` instructions for each cooperative form, and the sums that it must give.
//!
//! The factors are small multiples of a power of two, so that every sum is exact in 32 bits, whatever its order. In
//! `f16` they are subnormal, and their sums need rounding: a device must keep the former, and round only once.

use std::hash::{Hash, Hasher};

use cuvee_ptx::ir::Rounding;
use cuvee_ptx::matrix::{Cell, Element, Fragment, Instruction, LANES, Product};
use cuvee_ssa::evaluate::Format;
use rustc_hash::FxHasher;

use crate::{Kernel, MatrixForm, Module, Options, Refusal, Shader, Target};

/// The products of one form. They share A, so on a device that pairs products, two are a pair and one is alone.
const PRODUCTS: u32 = 3;

pub struct Check(Vec<Case>);

struct Case {
    form: MatrixForm,
    mnemonic: String,
    product: Product,
    /// A register is a word for each lane. From this one on there is A, and then the B and C of each product. D takes the
    /// place of C.
    first_register: u32,
}

impl Check {
    pub fn new(forms: impl Iterator<Item = MatrixForm>) -> Self {
        let mut cases = Vec::<Case>::new();
        for form in forms {
            let [a, b, c] = form.elements.map(|element| format!("{element:?}").to_lowercase());
            let least = 4 * form.elements[0].per_register();
            let mnemonic =
                format!("sync.aligned.m16n8k{}.row.col.{c}.{a}.{b}.{c}", form.shape.k.clamp(least, 2 * least));
            let Ok(Instruction::Product(product)) = Instruction::parse("mma", &mnemonic.split('.').collect::<Vec<_>>())
            else {
                unreachable!("only the types that `mma` has are probed")
            };
            let first_register = cases.last().map_or(0, |case| case.operands(PRODUCTS)[1].1);
            cases.push(Case { form, mnemonic, product, first_register });
        }
        Self(cases)
    }

    pub fn shader(&self, target: &Target) -> Result<Shader, Refusal> {
        let module = Module::new(&self.ptx()).map_err(cuvee_ssa::Error::from)?;
        let kernel = Kernel::new(&module, "check", target, Options::default())?;
        kernel.shader(kernel.shape([LANES, 1, 1], 0))
    }

    pub fn ptx(&self) -> String {
        let (mut loads, mut products, mut stores) = (String::new(), String::new(), String::new());
        let registers = |(fragment, first): &(Fragment, u32)| *first..first + fragment.registers();
        for register in 0..self.0.last().map_or(0, |case| case.operands(PRODUCTS)[1].1) {
            loads += &format!(".reg .b32 r{register}; ld.global.b32 r{register}, [own+{}];\n", 4 * LANES * register);
        }
        for (case, number) in self.products() {
            let operands = case.operands(number);
            let [a, b, c] =
                operands.each_ref().map(|it| registers(it).map(|it| format!("r{it}")).collect::<Vec<_>>().join(", "));
            products += &format!("mma.{} {{{c}}}, {{{a}}}, {{{b}}}, {{{c}}};\n", case.mnemonic);
            stores
                .extend(registers(&operands[2]).map(|it| format!("st.global.b32 [own+{}], r{it};\n", 4 * LANES * it)));
        }
        format!(
            ".version 8.0\n.target sm_89\n.address_size 64\n.entry check(.param .u64 words) {{\n\
             .reg .b64 own; .reg .b32 lane; ld.param.u64 own, [words]; mov.u32 lane, %laneid; mad.wide.u32 own, lane, 4, own;\n\
             {loads}{products}{stores}}}"
        )
    }

    fn products(&self) -> impl Iterator<Item = (&Case, u32)> {
        self.0.iter().flat_map(|case| (0..PRODUCTS).map(move |number| (case, number)))
    }

    pub fn input(&self) -> Vec<u32> {
        let mut words = Vec::new();
        for (case, number) in self.products() {
            for (operand, (fragment, _)) in case.operands(number).iter().enumerate().skip((number > 0).into()) {
                words.extend(case.words(fragment, operand, |cell| case.value(number, operand, cell)));
            }
        }
        words
    }

    pub fn wrong_forms(&self, words: &[u32]) -> Vec<MatrixForm> {
        let is_wrong = |&(case, number): &(&Case, u32)| {
            let sum = |cell: Cell| {
                let term = |k| {
                    case.value(number, 0, Cell { column: k, ..cell }) * case.value(number, 1, Cell { row: k, ..cell })
                };
                (0..case.product.shape.k).map(term).sum::<i32>() + case.value(number, 2, cell)
            };
            let [.., (fragment, first)] = case.operands(number);
            !words[(first * LANES) as usize..].starts_with(&case.words(&fragment, 2, sum))
        };
        self.products().filter(is_wrong).map(|(case, _)| case.form).collect()
    }
}

impl Case {
    /// A, B and C of a product, each with its first register.
    fn operands(&self, number: u32) -> [(Fragment, u32); 3] {
        let [a, b, c] = [self.product.a(), self.product.b(), self.product.c()];
        let first_of_b = self.first_register + a.registers() + number * (b.registers() + c.registers());
        let first_of_c = first_of_b + b.registers();
        [(a, self.first_register), (b, first_of_b), (c, first_of_c)]
    }

    /// An element of an operand, in that operand's unit.
    fn value(&self, number: u32, operand: usize, cell: Cell) -> i32 {
        let mut hasher = FxHasher::default();
        (if operand == 0 { 0 } else { number }, operand, cell).hash(&mut hasher);
        let byte = (hasher.finish() >> 8) as u8;
        match self.form.elements[operand] {
            Element::U8 => byte.into(),
            _ => byte.cast_signed().into(),
        }
    }

    fn words(&self, fragment: &Fragment, operand: usize, value: impl Fn(Cell) -> i32) -> Vec<u32> {
        let (element, mut words) = (fragment.element, vec![0; (fragment.registers() * LANES) as usize]);
        let unit = if self.form.elements[0] == Element::F16 && operand != 1 { 2_f64.powi(-24) } else { 1.0 };
        for (lane, index) in (0..LANES).flat_map(|lane| (0..fragment.elements()).map(move |index| (lane, index))) {
            let (value, (register, shift)) = (value(fragment.cell(lane, index)), fragment.slot(index));
            let bits = match element.scalar().filter(|ty| ty.is_float()) {
                Some(ty) => Format::of(ty).encode(f64::from(value) * unit, Rounding::NearestEven, false) as u32,
                None => value.cast_unsigned() & u32::MAX >> (32 - element.bits()),
            };
            words[(register * LANES + lane) as usize] |= bits << shift;
        }
        words
    }
}
