//! One way to write one instruction, and the kernel that tries it.

use std::fmt::Write;

use cuvee_ptx::matrix::Product;

use crate::cases::{BLOCK_THREADS, CASES, Case, MAX_INPUTS};
use crate::driver::{Context, Driver, Shape};
use crate::float::{self, Type};
use crate::operands::{self, Domain};

const INPUTS: [&str; MAX_INPUTS] = ["a", "b", "c", "e"];
const OUTPUTS: [&str; 2] = ["d", "q"];

/// The values of `d` and `q` in each case.
pub type Answers = Vec<[u64; 2]>;

/// How far PTX pins a result down.
#[derive(Clone, Copy)]
pub(crate) enum Rule {
    Exact,
    /// Exact, but a NaN may be any NaN.
    AnyNan,
    Approximate(Approximation),
    /// Within the error bound of this matrix product.
    Product(Product),
}

/// An instruction that must come close to a function.
#[derive(Clone, Copy)]
pub(crate) struct Approximation {
    pub ideal: fn(f64, f64) -> f64,
    /// The error allowed, given the first operand and the ideal result.
    pub bound: fn(f64, f64) -> f64,
    pub flushes: bool,
}

pub struct Form {
    pub name: String,
    /// Picks the random operands. The committed answers are for 0.
    pub seed: u32,
    pub(crate) inputs: Vec<Domain>,
    pub(crate) outputs: Vec<Type>,
    pub(crate) rule: Rule,
    /// Whether PTX defines the result for these operands.
    pub(crate) defined: fn(&Case) -> bool,
    /// It reads `a`, `b`, `c` and `e`, and writes `d` and `q`. It may use `thread`, and `slot`: the address of 32 bytes
    /// of global memory for this thread, which hold its operands.
    body: String,
    /// Text for the module's scope.
    declarations: String,
}

impl Form {
    /// The usual shape: `opcode d, a, b, ...`, named for its opcode.
    pub(crate) fn new(opcode: impl Into<String>, output: Type, inputs: &[Type]) -> Self {
        let (name, count) = (opcode.into(), inputs.len());
        let body = format!("{name} d, {};", INPUTS[..count].join(", "));
        Self::program(name, &[output], inputs, body)
    }

    /// One instruction, written out, and named for its text.
    pub(crate) fn written(text: impl Into<String>, outputs: &[Type], inputs: &[Type]) -> Self {
        let text = text.into();
        Self::program(text.as_str(), outputs, inputs, format!("{text};"))
    }

    pub(crate) fn program(name: impl Into<String>, outputs: &[Type], inputs: &[Type], body: impl Into<String>) -> Self {
        Self {
            name: name.into(),
            seed: 0,
            inputs: inputs.iter().copied().map(Domain::Any).collect(),
            outputs: outputs.to_vec(),
            rule: Rule::Exact,
            defined: |_| true,
            body: body.into(),
            declarations: String::new(),
        }
    }

    pub(crate) fn operand(mut self, position: usize, domain: Domain) -> Self {
        self.inputs[position] = domain;
        self
    }

    pub(crate) fn rule(self, rule: Rule) -> Self {
        Self { rule, ..self }
    }

    pub(crate) fn any_nan(self) -> Self {
        self.rule(Rule::AnyNan)
    }

    pub(crate) fn only_if(self, defined: fn(&Case) -> bool) -> Self {
        Self { defined, ..self }
    }

    pub(crate) fn declaring(self, declarations: impl Into<String>) -> Self {
        Self { declarations: declarations.into(), ..self }
    }

    pub fn is_approximate(&self) -> bool {
        matches!(self.rule, Rule::Approximate(_) | Rule::Product(_))
    }

    pub(crate) fn cases(&self) -> Vec<Case> {
        operands::generate(&self.name, self.seed, &self.inputs)
    }

    pub fn ptx(&self) -> String {
        let (mut before, mut after) = (String::new(), String::new());
        for (index, (register, domain)) in INPUTS.iter().zip(&self.inputs).enumerate() {
            let place = format!("[slot+{}]", index * 8);
            let _ = match register_bits(domain.ty()) {
                1 => writeln!(
                    before,
                    "  .reg .pred {register}; ld.global.u32 flag, {place}; setp.ne.u32 {register}, flag, 0;"
                ),
                bits => writeln!(before, "  .reg .b{bits} {register}; ld.global.b{bits} {register}, {place};"),
            };
        }
        for (index, (register, ty)) in OUTPUTS.iter().zip(&self.outputs).enumerate() {
            let place = format!("[result+{}]", index * 8);
            let (kind, store) = match register_bits(ty) {
                1 => ("pred".into(), format!("selp.u32 flag, 1, 0, {register}; st.global.u32 {place}, flag;")),
                bits => (format!("b{bits}"), format!("st.global.b{bits} {place}, {register};")),
            };
            let _ = (writeln!(before, "  .reg .{kind} {register};"), writeln!(after, "  {store}"));
        }
        let Self { body, declarations, .. } = self;
        format!(
            ".version 8.7\n.target sm_90\n.address_size 64\n{declarations}
.visible .entry test(.param .u64 operands, .param .u64 results) {{
  .reg .b32 thread, flag;
  .reg .b64 slot, result;
  ld.param.u64 slot, [operands];
  ld.param.u64 result, [results];
  mov.u32 thread, %tid.x;
  mov.u32 flag, %ctaid.x;
  mad.lo.u32 flag, flag, {BLOCK_THREADS}, thread;
  mad.wide.u32 slot, flag, 32, slot;
  mad.wide.u32 result, flag, 16, result;
{before}  {{ {body} }}
{after}  ret;
}}
"
        )
    }
}

/// PTX keeps bytes in 16-bit registers.
pub(crate) fn register_bits(ty: Type) -> u32 {
    match float::bits(ty) {
        8 => 16,
        bits => bits,
    }
}

/// Runs forms on one driver.
pub struct Runner {
    context: Context,
    operands: u64,
    results: u64,
}

impl Runner {
    pub fn new(driver: Driver) -> anyhow::Result<Self> {
        let context = driver.context()?;
        let operands = context.upload(&vec![Case::default(); CASES])?;
        let results = context.upload(&vec![[0_u64; 2]; CASES])?;
        Ok(Self { context, operands, results })
    }

    pub fn run(&mut self, form: &Form) -> anyhow::Result<Answers> {
        let context = &self.context;
        context.make_current()?;
        let module = context.load(form.ptx())?;
        context.write(self.operands, &form.cases())?;
        context.write(self.results, &vec![[0_u64; 2]; CASES])?;
        let shape = Shape::new((CASES / BLOCK_THREADS) as u32, BLOCK_THREADS as u32);
        // SAFETY: the kernel takes these two pointers.
        unsafe { context.launch(context.function(module, "test")?, shape, &[self.operands, self.results]) }?;
        if let Err(fault) = context.synchronize() {
            // A fault spoils its context for the forms that follow.
            *self = Self::new(context.driver)?;
            return Err(fault.into());
        }
        context.unload(module)?;
        Ok(context.read(self.results, CASES)?)
    }
}
