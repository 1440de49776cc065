//! Runs lowered products on an interpreted warp, with the layouts of GPUs that the tests cannot reach. The products by
//! shuffles are the reference: the instruction forms compare those with NVIDIA's answers.

use std::process::{Command, Stdio};

use cuvee_ptx::ir::{IntegerOp, Rounding, Special};
use cuvee_ptx::matrix::Element::{self, Bf16, F16, F32, S8, S32, U8};
use cuvee_ptx::matrix::{Fragment, Instruction, LANES, Shape};
use cuvee_ssa::evaluate::{Format, evaluate, primitive};
use cuvee_ssa::{Arithmetic, End, FlatKernel, Float, Function, Op, Value, verify};
use rustc_hash::FxHashMap;

use crate::context::Context;
use crate::cooperative::{Check, Probe, layout};
use crate::matrices::ROLES;
use crate::{CooperativeMatrix, Kernel, MatrixForm, Module, Options, Target};

type Lanes = [u64; LANES as usize];

struct Gpu {
    width: u32,
    forms: &'static [(Shape, [Element; 3])],
    /// Given an operand's number and the elements in a word: the row and column of a lane's element.
    cell: fn(usize, u32, u32, u32) -> (u32, u32),
    /// How often A and B are repeated.
    copies: u32,
}

const fn shape(m: u32, n: u32, k: u32) -> Shape {
    Shape { m, n, k }
}

/// As `mma`, with A's registers in another order.
const LIKE_NVIDIA: Gpu = Gpu {
    width: 32,
    forms: &[
        (shape(16, 8, 16), [F16, F16, F32]),
        (shape(16, 8, 16), [F16; 3]),
        (shape(16, 8, 16), [Bf16, Bf16, F32]),
        (shape(16, 8, 32), [U8, U8, S32]),
        (shape(16, 8, 32), [S8, S8, S32]),
    ],
    cell: |operand, packed, lane, index| match (operand, index / packed, lane % 4 * packed + index % packed) {
        (0, word, k) => (lane / 4 + word / 2 * 8, k + word % 2 * 4 * packed),
        (1, word, k) => (k + word * 4 * packed, lane / 4),
        _ => (lane / 4 + index / 2 * 8, lane % 4 * 2 + index % 2),
    },
    copies: 1,
};

const LIKE_RDNA3: Gpu = Gpu {
    width: 32,
    forms: &[(shape(16, 16, 16), [F16, F16, F32]), (shape(16, 16, 16), [F16; 3]), (shape(16, 16, 16), [S8, S8, S32])],
    cell: |operand, _, lane, index| {
        [(lane % 16, index), (index, lane % 16), (2 * index + lane / 16, lane % 16)][operand]
    },
    copies: 2,
};

const LIKE_INTEL: Gpu = Gpu {
    width: 32,
    forms: &[(shape(8, 16, 16), [F16, F16, F32]), (shape(8, 16, 32), [S8, S8, S32])],
    cell: |operand, packed, lane, index| match (operand, index / packed * 32 + lane, index % packed) {
        (0, word, place) => (word / 8, word % 8 * packed + place),
        (_, word, place) => (word / 16 * packed + place, word % 16),
    },
    copies: 1,
};

const LIKE_LAVAPIPE: Gpu = Gpu {
    width: 8,
    forms: &[(shape(8, 8, 8), [F16, F16, F32]), (shape(8, 8, 8), [S8, S8, S32])],
    cell: |_, _, lane, index| (index, lane),
    copies: 1,
};

impl Gpu {
    /// In the order in which the probe reports them.
    fn cells(&self, form: MatrixForm, operand: usize) -> Vec<(u32, u32)> {
        let ((rows, columns), packed) = (form.shape.extent(ROLES[operand]), form.elements[operand].per_register());
        let count = rows * columns * if operand < 2 { self.copies } else { 1 };
        (0..count).map(|number| (self.cell)(operand, packed, number % self.width, number / self.width)).collect()
    }

    fn matrices(&self) -> Vec<CooperativeMatrix> {
        let matrix = |&(shape, elements)| {
            let form = MatrixForm { shape, elements };
            let fragments =
                [0, 1, 2].map(|operand| layout(form, operand, self.width, &self.cells(form, operand)).unwrap());
            let lengths = [0, 1, 2].map(|operand| self.cells(form, operand).len() as u32 / self.width);
            CooperativeMatrix { form, fragments, lengths }
        };
        self.forms.iter().map(matrix).collect()
    }

    fn multiply(&self, kind: &CooperativeMatrix, words: &[Lanes]) -> Vec<Lanes> {
        let (form, threads, mut first) = (kind.form, LANES / self.width, 0);
        // Each element's cell, and the word, thread and bit where it starts.
        let places = |operand: usize| {
            let element = form.elements[operand];
            (0..).zip(self.cells(form, operand)).map(move |(number, cell): (u32, _)| {
                let (lane, index, packed) = (number % self.width, number / self.width, element.per_register());
                let thread = index / packed % threads * self.width + lane;
                (cell, (index / packed / threads) as usize, thread as usize, index % packed * element.bits())
            })
        };
        let [a, b, c] = [0, 1, 2].map(|operand| {
            let mut matrix = FxHashMap::default();
            for (cell, word, thread, shift) in places(operand) {
                let value = decode(form.elements[operand], words[first + word][thread] >> shift);
                assert!(matrix.insert(cell, value).is_none_or(|copy| copy == value), "copies differ");
            }
            first += kind.fragments[operand].registers() as usize;
            matrix
        });
        let mut results = vec![[0; LANES as usize]; kind.fragments[2].registers() as usize];
        for ((row, column), word, thread, shift) in places(2) {
            let sum = c[&(row, column)] + (0..form.shape.k).map(|k| a[&(row, k)] * b[&(k, column)]).sum::<f64>();
            results[word][thread] |= encode(form.elements[2], sum) << shift;
        }
        results
    }
}

fn format(element: Element) -> Option<Format> {
    element.scalar().filter(|ty| ty.is_float()).map(Format::of)
}

fn encode(element: Element, value: f64) -> u64 {
    let integer = value as i64 as u64 & u64::MAX >> (64 - element.bits());
    format(element).map_or(integer, |format| format.encode(value, Rounding::NearestEven, false))
}

fn decode(element: Element, bits: u64) -> f64 {
    let spare = 64 - element.bits();
    format(element).map_or(((bits << spare) as i64 >> spare) as f64, |format| format.decode(bits << spare >> spare))
}

#[derive(Default)]
struct Outcome {
    memory: Vec<u64>,
    products: usize,
    shuffles: usize,
    /// Those that read a cooperative product's result.
    shuffled_sums: usize,
}

/// All lanes must take the same branches. The kernel's argument is `turns`, and `memory` has words.
fn interpret(function: &Function, gpu: &Gpu, memory: Vec<u64>, turns: u64) -> Outcome {
    let (kinds, mut outcome) = (gpu.matrices(), Outcome { memory, ..Outcome::default() });
    let (mut values, mut block) = (FxHashMap::<Value, Lanes>::default(), Function::ENTRY);
    let read =
        |values: &FxHashMap<_, _>, value| function.as_constant(value).map_or_else(|| values[&value], |bits| [bits; _]);
    let each = |lane: &dyn Fn(usize) -> u64| std::array::from_fn(lane);
    loop {
        for inst in function.insts_of(block) {
            let given: Vec<Lanes> = inst.arguments.iter().map(|&value| read(&values, value)).collect();
            let own = |lane: usize| std::array::from_fn(|index| given.get(index).map_or(0, |value| value[lane]));
            let word = |lane: usize, offset: i64| (given[0][lane] as usize + offset as usize) / 4;
            let results = match inst.op {
                Op::Argument(..) => vec![[turns; _]],
                Op::Special(Special::LaneId) => vec![each(&|lane| lane as u64)],
                Op::Load(access, _) => vec![each(&|lane| outcome.memory[word(lane, access.offset)])],
                Op::Store(access, _) => {
                    (0..LANES as usize).for_each(|lane| outcome.memory[word(lane, access.offset)] = given[1][lane]);
                    Vec::new()
                }
                Op::Warp(_) => {
                    let source = function.producer(inst.arguments[0]).map(|inst| inst.op);
                    outcome.shuffled_sums += usize::from(matches!(source, Some(Op::CooperativeProduct(_))));
                    outcome.shuffles += 1;
                    vec![each(&|lane| given[0][given[1][lane] as usize])]
                }
                Op::CooperativeProduct(kind) => {
                    outcome.products += 1;
                    gpu.multiply(&kinds[usize::from(kind)], &given)
                }
                Op::Arithmetic(Arithmetic::Integer(IntegerOp::Dp4a { b_signed }, ty)) => {
                    let byte = |word: u64, at: u64, signed| {
                        (if signed { (word >> at) as i8 as u64 } else { word >> at & 0xff }) as u32
                    };
                    let dot = |[a, b, sum]: [u64; 3]| {
                        let terms =
                            [0, 8, 16, 24].map(|at| byte(a, at, ty.is_signed()).wrapping_mul(byte(b, at, b_signed)));
                        terms.into_iter().fold(sum as u32, u32::wrapping_add).into()
                    };
                    vec![each(&|lane| dot(own(lane)))]
                }
                Op::Arithmetic(Arithmetic::Integer(IntegerOp::AddSaturating, _)) => {
                    vec![each(&|lane| {
                        (given[0][lane] as i32).saturating_add(given[1][lane] as i32).cast_unsigned().into()
                    })]
                }
                Op::Float(op, _) => {
                    let result = |[a, b, _]: [f32; 3]| if op == Float::Add { a + b } else { a * b };
                    vec![each(&|lane| result(own(lane).map(|bits| f32::from_bits(bits as u32))).to_bits().into())]
                }
                Op::Arithmetic(op) => vec![each(&|lane| evaluate(&op, own(lane)) & u64::from(u32::MAX))],
                op => {
                    let [from, to] = [inst.arguments[0], inst.results[0]].map(|value| function.width(value));
                    let select = |[condition, yes, no]: [u64; 3]| if condition == 0 { no } else { yes };
                    let value = |it| if op == Op::Select { select(it) } else { primitive(op, it, from, to).unwrap() };
                    vec![each(&|lane| value(own(lane)) & to.ones())]
                }
            };
            values.extend(inst.results.iter().copied().zip(results));
        }
        let edge = match &function.blocks[block].end {
            End::Jump(edge) => edge,
            End::Branch(condition, edges) => &edges[usize::from(read(&values, *condition)[0] == 0)],
            _ => return outcome,
        };
        let given: Vec<_> = edge.arguments.iter().map(|&value| read(&values, value)).collect();
        values.extend(function.blocks[edge.to].parameters.iter().copied().zip(given));
        block = edge.to;
    }
}

/// A loop with two steps of three products that share A, on numbers from -1 to 1.
fn run(mnemonic: &str, gpu: &Gpu, cooperates: bool, turns: u64) -> Outcome {
    let words: Vec<_> = mnemonic.split('.').collect();
    let Ok(Instruction::Product(product)) = Instruction::parse(words[0], &words[1..]) else { panic!("{mnemonic}") };
    let (mut memory, mut loads, mut stores) = (Vec::new(), String::new(), String::new());
    let mut operand = |fragment: Fragment| {
        let (element, mut names) = (fragment.element, Vec::new());
        for _ in 0..fragment.registers() {
            let (name, place) = (format!("r{}", memory.len()), format!("[own+{}]", 4 * memory.len()));
            loads += &format!(".reg .b32 {name}; ld.global.b32 {name}, {place};\n");
            stores += &format!("st.global.b32 {place}, {name};\n");
            for word in memory.len() as u32..memory.len() as u32 + LANES {
                let value = |place: u32| f64::from((8 * word + place).wrapping_mul(0x9e37_79b9).swap_bytes() % 3) - 1.0;
                memory.push(
                    (0..element.per_register()).map(|it| encode(element, value(it)) << (it * element.bits())).sum(),
                );
            }
            names.push(name);
        }
        format!("{{{}}}", names.join(", "))
    };
    let (sums, mut products) = ([(); 3].map(|()| operand(product.c())), String::new());
    for _ in 0..2 {
        let a = operand(product.a());
        products.extend(sums.iter().map(|c| format!("{mnemonic} {c}, {a}, {}, {c};\n", operand(product.b()))));
    }
    let ptx = format!(
        ".version 8.7\n.target sm_89\n.address_size 64\n.entry k(.param .u32 turns) {{ .reg .b64 own; .reg .b32 n; .reg .pred more;\n\
         mov.u32 n, %laneid; mul.wide.u32 own, n, 4; ld.param.u32 n, [turns];\n\
         {loads} again: {products} sub.u32 n, n, 1; setp.ne.u32 more, n, 0; @more bra again; {stores} }}"
    );

    let (module, options) = (Module::new(&ptx).unwrap(), Options::default());
    let target = Target { matrices: if cooperates { gpu.matrices() } else { Vec::new() }, ..Target::typical() };
    let kernel = &module.ir.kernels[0];
    let FlatKernel { mut function, shared } = FlatKernel::build(&module.ir, kernel, options.passes).unwrap();
    super::lower(
        &mut function,
        &Context { module: &module, info: &kernel.info, target: &target, options, shared: &shared },
    )
    .unwrap();
    verify(&function).unwrap();
    interpret(&function, gpu, memory, turns)
}

const F16_K16: &str = "mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32";
const S8_K32: &str = "mma.sync.aligned.m16n8k32.row.col.s32.s8.s8.s32";
const WMMA: &str = "wmma.mma.sync.aligned.row.col.m16n16k16.f32.f32";

#[test]
fn every_layout_gives_the_sums_that_shuffles_give() {
    for mnemonic in [
        F16_K16,
        S8_K32,
        WMMA,
        "mma.sync.aligned.m16n8k8.row.col.f16.f16.f16.f16",
        "mma.sync.aligned.m16n8k32.row.col.f16.e4m3.e5m2.f16",
        "mma.sync.aligned.m8n8k16.row.col.s32.s8.s8.s32.satfinite",
        "mma.sync.aligned.m16n8k64.row.col.s32.s4.u4.s32",
        "wmma.mma.sync.aligned.row.col.m8n32k16.f16.f16",
        "wmma.mma.sync.aligned.row.col.m32n8k16.s32.s8.s8.s32",
    ] {
        let expected = run(mnemonic, &LIKE_NVIDIA, false, 2).memory;
        for (number, gpu) in [LIKE_NVIDIA, LIKE_RDNA3, LIKE_INTEL, LIKE_LAVAPIPE].iter().enumerate() {
            let outcome = run(mnemonic, gpu, true, 2);
            assert!(outcome.products > 0 && outcome.memory == expected, "{mnemonic} on GPU {number}");
        }
    }
}

#[test]
fn nothing_moves_on_a_device_with_the_layouts_of_ptx() {
    for (mnemonic, products) in [(F16_K16, 6), (S8_K32, 6), (WMMA, 12)] {
        let outcome = run(mnemonic, &LIKE_NVIDIA, true, 1);
        assert_eq!((outcome.shuffles, outcome.products), (0, products), "{mnemonic}");
    }
}

#[test]
fn sums_are_shuffled_only_after_their_loop() {
    for gpu in [LIKE_RDNA3, LIKE_INTEL, LIKE_LAVAPIPE] {
        let [once, thrice] = [1, 3].map(|turns| run(F16_K16, &gpu, true, turns).shuffled_sums);
        assert!(once > 0 && once == thrice, "{once} and {thrice}");
    }
}

#[test]
fn no_part_of_a_wider_matrix_is_wasted() {
    // Two products are a pair, and the third is alone. Transposed, a product fills 8 by 16 exactly.
    assert_eq!([LIKE_RDNA3, LIKE_INTEL].map(|gpu| run(F16_K16, &gpu, true, 1).products), [4, 6]);
}

#[test]
fn a_layout_that_is_no_arrangement_of_bits_is_not_used() {
    let form = MatrixForm { shape: shape(8, 8, 8), elements: [F16, F16, F32] };
    let mut cells = LIKE_LAVAPIPE.cells(form, 2);
    assert!(layout(form, 2, 8, &cells).is_some() && layout(form, 2, 8, &cells[..32]).is_none());
    cells.swap(5, 6);
    assert!(layout(form, 2, 8, &cells).is_none());
}

#[test]
#[ignore = "it needs spirv-val, from `scripts/setup --tests`; scripts/full/spirv runs it"]
fn the_shaders_for_every_layout_are_valid() {
    let root = concat!(env!("CARGO_MANIFEST_DIR"), "/../..");
    for gpu in [LIKE_NVIDIA, LIKE_RDNA3, LIKE_INTEL] {
        let target = Target { matrices: gpu.matrices(), ..Target::typical() };
        let forms: Vec<_> = target.matrices.iter().map(|matrix| matrix.form).collect();
        let mut shaders =
            vec![Probe::new(&forms, gpu.width).shader(), Check::new(forms.into_iter()).shader(&target).unwrap()];
        for (file, threads, shared) in
            [("triton_product", 128, 32 << 10), ("triton_attention", 128, 40 << 10), ("gemms", 256, 0)]
        {
            let module =
                Module::new(&std::fs::read_to_string(format!("{root}/crates/workloads/gpu/{file}.ptx")).unwrap())
                    .unwrap();
            for info in module.kernels() {
                let kernel = Kernel::new(&module, &info.name, &target, Options::default()).unwrap();
                shaders.push(kernel.shader(kernel.shape([threads, 1, 1], shared)).unwrap());
            }
        }
        for shader in shaders {
            let mut validator = Command::new(format!("{root}/.tools/vulkan/bin/spirv-val"));
            let mut child = validator.args(["--target-env", "vulkan1.2", "-"]).stdin(Stdio::piped()).spawn().unwrap();
            let bytes: Vec<_> = shader.words.iter().flat_map(|word| word.to_le_bytes()).collect();
            std::io::Write::write_all(&mut child.stdin.take().unwrap(), &bytes).unwrap();
            assert!(child.wait().unwrap().success());
        }
    }
}
