//! Writes the function of one invocation as SPIR-V. Each operation that is left becomes an instruction or a few.
//!
//! A value keeps the type that its instruction gave it, and is cast where another is wanted. Block parameters and flags
//! are variables, which every driver turns back into registers.

mod arithmetic;
mod control;
mod float;
mod image;
mod inputs;
mod matrix;
mod memory;
mod subgroup;
mod types;

use cranelift_entity::SecondaryMap;
use cuvee_ptx::ir::Special;
use cuvee_ssa::{Block, Function, InstData, Op, Value, Width};
use rspirv::binary::Assemble;
use rspirv::dr::{self, Operand};
use rspirv::spirv::{self, AddressingModel, Capability, ExecutionMode, ExecutionModel, MemoryModel, Word};
use rustc_hash::{FxHashMap, FxHashSet};

use crate::intrinsic::Intrinsic;
use crate::structure::Structure;
use crate::{Interface, Target};
use types::{Scalar, Ty};

/// The sizes that a shader is written for.
#[derive(Clone, Copy)]
pub struct Sizes {
    pub invocations: u32,
    pub shared_bytes: u32,
}

struct Writer<'w> {
    b: dr::Builder,
    function: &'w Function,
    target: &'w Target,
    interface: &'w Interface,
    sizes: Sizes,
    main: Word,
    glsl: Word,
    types: types::Types,
    memory: memory::State,
    inputs: inputs::State,
    images: image::State,
    matrices: matrix::State,
    /// The global variables, which the entry point lists.
    globals: Vec<Word>,
    /// The function's variables, which its first block declares.
    locals: Vec<dr::Instruction>,
    capabilities: FxHashSet<Capability>,
    extensions: FxHashSet<&'static str>,
    values: SecondaryMap<Value, Option<(Word, Scalar)>>,
    /// The variables of values that are used outside the sequence that defines them.
    kept: FxHashMap<Value, Word>,
    /// The variables that edges write.
    parameters: FxHashMap<Value, Word>,
    flags: FxHashMap<Block, Word>,
}

pub fn write(
    function: &Function,
    structure: &Structure,
    target: &Target,
    interface: &Interface,
    sizes: Sizes,
) -> Vec<u32> {
    let mut b = dr::Builder::new();
    b.set_version(1, 5);
    b.memory_model(AddressingModel::PhysicalStorageBuffer64, MemoryModel::Vulkan);
    let mut writer = Writer {
        main: b.id(),
        glsl: b.ext_inst_import("GLSL.std.450"),
        b,
        function,
        target,
        interface,
        sizes,
        types: types::Types::default(),
        memory: memory::State::new(function),
        inputs: inputs::State::default(),
        images: image::State::default(),
        matrices: matrix::State::default(),
        globals: Vec::new(),
        locals: Vec::new(),
        capabilities: FxHashSet::default(),
        extensions: FxHashSet::default(),
        values: SecondaryMap::new(),
        kept: FxHashMap::default(),
        parameters: FxHashMap::default(),
        flags: FxHashMap::default(),
    };
    writer.main(structure);
    writer.b.module().assemble()
}

impl Writer<'_> {
    fn main(&mut self, structure: &Structure) {
        use Capability::{
            Int64, PhysicalStorageBufferAddresses, Shader, VulkanMemoryModel, VulkanMemoryModelDeviceScope,
        };
        for capability in
            [Shader, Int64, PhysicalStorageBufferAddresses, VulkanMemoryModel, VulkanMemoryModelDeviceScope]
        {
            self.require(capability);
        }
        let void = self.b.type_void();
        let signature = self.b.type_function(void, []);
        self.b.begin_function(void, Some(self.main), spirv::FunctionControl::NONE, signature).expect("it is the first");
        let entry = self.b.id();
        self.begin(entry);
        self.body(structure);
        self.b.end_function().expect("the function is open");
        let locals = std::mem::take(&mut self.locals);
        self.b.module_mut().functions[0].blocks[0].instructions.splice(..0, locals);
        self.finish_memory();
        self.finish_subgroups();
        self.finish_arithmetic();
        self.b.entry_point(ExecutionModel::GLCompute, self.main, "main", &self.globals);
        self.b.execution_mode(self.main, ExecutionMode::LocalSize, [self.sizes.invocations, 1, 1]);
    }

    fn instruction(&mut self, inst: &InstData) {
        match inst.op {
            Op::Load(access, ty) => self.load(access, ty, inst),
            Op::Store(access, ty) => self.store(access, ty, inst),
            Op::Atomic(op, access, ty) => self.atomic(op, access, ty, inst),
            Op::Fence(ordering, scope) => self.fence(ordering, scope),
            Op::BoundImage(bound) => self.bound_image(bound, inst),
            Op::ImageTable => self.image_table_word(inst),
            Op::ImageTableLength => self.image_table_length(inst),
            Op::Special(Special::Clock(_)) => self.clock(inst),
            Op::Special(special) => self.special(special, inst),
            Op::Argument(offset, ty) => self.pushed(offset, ty.bytes(), inst.results[0]),
            Op::Input(number) => self.field(crate::Field::of_input(number), inst.results[0]),
            Op::CooperativeProduct(kind) => self.cooperative_product(kind, inst),
            Op::Intrinsic(number) => self.intrinsic(Intrinsic::of(number), inst),
            _ => self.arithmetic(inst),
        }
    }

    fn require(&mut self, capability: Capability) {
        if self.capabilities.insert(capability) {
            self.b.capability(capability);
        }
    }

    fn require_extension(&mut self, name: &'static str) {
        if self.extensions.insert(name) {
            self.b.extension(name);
        }
    }

    fn begin(&mut self, label: Word) {
        self.b.begin_block(Some(label)).expect("the last block has ended");
    }

    fn push(&mut self, instruction: dr::Instruction) {
        self.b.insert_into_block(dr::InsertPoint::End, instruction).expect("a block is open");
    }

    /// Adds an instruction that has no result.
    fn statement(&mut self, op: spirv::Op, operands: Vec<Operand>) {
        self.push(dr::Instruction::new(op, None, None, operands));
    }

    /// Adds an instruction with a result.
    fn expression(&mut self, op: spirv::Op, ty: impl Into<Ty>, operands: Vec<Operand>) -> Word {
        let (ty, id) = (self.ty(ty), self.b.id());
        self.push(dr::Instruction::new(op, Some(ty), Some(id), operands));
        id
    }

    /// Likewise, where all operands are ids.
    fn op(&mut self, op: spirv::Op, ty: impl Into<Ty>, operands: &[Word]) -> Word {
        self.expression(op, ty, ids(operands))
    }

    /// An instruction of `GLSL.std.450`.
    fn glsl(&mut self, op: spirv::GlslStd450Op, ty: impl Into<Ty>, operands: &[Word]) -> Word {
        let head = [Operand::IdRef(self.glsl), Operand::LiteralExtInstInteger(op as u32)];
        self.expression(spirv::Op::ExtInst, ty, head.into_iter().chain(ids(operands)).collect())
    }

    fn local_variable(&mut self, ty: impl Into<Ty>) -> Word {
        let (class, id) = (spirv::StorageClass::Function, self.b.id());
        let pointer = self.pointer(class, ty);
        let pointer = self.ty(pointer);
        self.locals.push(dr::Instruction::new(spirv::Op::Variable, Some(pointer), Some(id), vec![class.into()]));
        id
    }

    fn global_variable(&mut self, class: spirv::StorageClass, ty: impl Into<Ty>) -> Word {
        let pointer = self.pointer(class, ty);
        let id = self.declare(spirv::Op::Variable, Some(pointer), vec![class.into()]);
        self.globals.push(id);
        id
    }

    fn define(&mut self, value: Value, id: Word, scalar: Scalar) {
        self.values[value] = Some((id, scalar));
        if let Some(&variable) = self.kept.get(&value) {
            let bits = self.cast(id, scalar, Scalar::bits(self.function.width(value)));
            self.statement(spirv::Op::Store, ids(&[variable, bits]));
        }
    }

    /// A value as a type of its own width.
    fn read(&mut self, value: Value, scalar: Scalar) -> Word {
        if let Some(bits) = self.function.as_constant(value) {
            return self.constant(scalar, bits);
        }
        let own = Scalar::bits(self.function.width(value));
        let (id, from) = match self.kept.get(&value) {
            Some(&variable) => (self.op(spirv::Op::Load, own, &[variable]), own),
            None => self.values[value].expect("a value is defined before it is used"),
        };
        self.cast(id, from, scalar)
    }

    /// A value as an unsigned integer, or as a Boolean.
    fn bits(&mut self, value: Value) -> Word {
        self.read(value, Scalar::bits(self.function.width(value)))
    }

    fn cast(&mut self, id: Word, from: Scalar, to: Scalar) -> Word {
        if from == to { id } else { self.op(spirv::Op::Bitcast, to, &[id]) }
    }

    fn word(&mut self, bits: u32) -> Word {
        self.constant(Scalar::U32, bits.into())
    }

    fn join(&mut self, low: Word, high: Word) -> Word {
        if !self.target.has(crate::Capabilities::WIDE_CASTS) {
            let ([low, high], shift) =
                ([low, high].map(|it| self.op(spirv::Op::UConvert, Scalar::U64, &[it])), self.word(32));
            let high = self.op(spirv::Op::ShiftLeftLogical, Scalar::U64, &[high, shift]);
            return self.op(spirv::Op::IAdd, Scalar::U64, &[low, high]);
        }
        let pair = self.op(spirv::Op::CompositeConstruct, Ty::Vector(Scalar::U32, 2), &[low, high]);
        self.op(spirv::Op::Bitcast, Scalar::U64, &[pair])
    }

    fn extract(&mut self, ty: impl Into<Ty>, composite: Word, index: u32) -> Word {
        self.expression(spirv::Op::CompositeExtract, ty, vec![Operand::IdRef(composite), Operand::LiteralBit32(index)])
    }

    fn width(&self, value: Value) -> Width {
        self.function.width(value)
    }
}

fn ids(words: &[Word]) -> Vec<Operand> {
    words.iter().copied().map(Operand::IdRef).collect()
}
