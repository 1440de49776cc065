//! Accesses to bound images, and the table that describes them.
//!
//! An array of descriptors is declared once for each type of image that the kernel uses, all at the same binding.

use cuvee_ptx::ir::{Geometry, SurfaceReduction};
use cuvee_ssa::{BoundImage, InstData, TexelAccess, TexelNumber, Value};
use rspirv::dr::Operand;
use rspirv::spirv::{Capability, Decoration, Dim, ImageFormat, ImageOperands, Op, Scope, StorageClass, Word};
use rustc_hash::FxHashMap;

use super::{Scalar, Ty, Writer, ids};
use crate::images::Binding;

#[derive(Default)]
pub struct State {
    table: Option<Word>,
    /// The variable and the type of an element, for images of each type and for samplers.
    arrays: FxHashMap<Option<ImageType>, (Word, Word)>,
    /// The type of each type of image together with a sampler.
    with_sampler: FxHashMap<Word, Word>,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct ImageType {
    dim: Dim,
    is_layered: bool,
    component: Scalar,
    is_storage: bool,
    format: ImageFormat,
}

impl ImageType {
    fn of(BoundImage { access, geometry, number, .. }: BoundImage) -> Self {
        let dim = match geometry {
            Geometry { cube: true, .. } => Dim::DimCube,
            Geometry { axes: 1, .. } => Dim::Dim1D,
            Geometry { axes: 2, .. } => Dim::Dim2D,
            _ => Dim::Dim3D,
        };
        let (component, as_word) = match number {
            TexelNumber::Float => (Scalar::F32, ImageFormat::R32f),
            TexelNumber::Unsigned => (Scalar::U32, ImageFormat::R32ui),
            TexelNumber::Signed => (Scalar::I32, ImageFormat::R32i),
        };
        let format = if matches!(access, TexelAccess::Reduce(_)) { as_word } else { ImageFormat::Unknown };
        Self { dim, is_layered: geometry.layered, component, is_storage: access.is_of_surface(), format }
    }

    fn capability(self) -> Option<Capability> {
        match self.dim {
            Dim::Dim1D => Some(if self.is_storage { Capability::Image1D } else { Capability::Sampled1D }),
            Dim::DimCube if self.is_layered => Some(Capability::SampledCubeArray),
            _ => None,
        }
    }
}

impl Writer<'_> {
    pub fn image_table_word(&mut self, inst: &InstData) {
        let path = [self.image_table(), self.word(0), self.bits(inst.arguments[0])];
        let pointer = self.pointer(StorageClass::StorageBuffer, Scalar::U32);
        let place = self.op(Op::AccessChain, pointer, &path);
        let word = self.op(Op::Load, Scalar::U32, &[place]);
        self.define(inst.results[0], word, Scalar::U32);
    }

    pub fn image_table_length(&mut self, inst: &InstData) {
        let operands = vec![Operand::IdRef(self.image_table()), Operand::LiteralBit32(0)];
        let length = self.expression(Op::ArrayLength, Scalar::U32, operands);
        self.define(inst.results[0], length, Scalar::U32);
    }

    pub fn bound_image(&mut self, bound: BoundImage, inst: &InstData) {
        let (ty, axes) = (ImageType::of(bound), usize::from(bound.geometry.axes));
        let (slots, rest) = inst.arguments.split_at(1 + usize::from(bound.access.samples()));
        let (at, rest) = rest.split_at(axes + usize::from(ty.is_layered));
        let at = self.vector(at, if bound.access.samples() { Scalar::F32 } else { Scalar::U32 });
        let (place, image_type) = self.descriptor(Some(ty), slots[0], bound.is_uniform);
        if let TexelAccess::Reduce(op) = bound.access {
            return self.reduce_texel(op, [place, at], ty.component, rest[0], bound.is_uniform);
        }
        let mut image = self.op(Op::Load, Ty::Id(image_type), &[place]);
        self.mark(image, bound.is_uniform);
        if let [_, sampler] = *slots {
            image = self.with_sampler(image, image_type, sampler, bound.is_uniform);
        }

        let (mut operands, mut options) = (vec![image, at], Options::default());
        let (op, offset) = match bound.access {
            TexelAccess::Sample => {
                options.add(ImageOperands::LOD, &[self.read(rest[0], Scalar::F32)]);
                (Op::ImageSampleExplicitLod, &rest[1..])
            }
            TexelAccess::SampleByGradient => {
                let derivatives = [&rest[..axes], &rest[axes..2 * axes]].map(|it| self.vector(it, Scalar::F32));
                options.add(ImageOperands::GRAD, &derivatives);
                (Op::ImageSampleExplicitLod, &rest[2 * axes..])
            }
            TexelAccess::Gather(component) => {
                operands.push(self.word(component.into()));
                (Op::ImageGather, rest)
            }
            TexelAccess::Fetch => {
                options.add(ImageOperands::LOD, &[self.bits(rest[0])]);
                (Op::ImageFetch, &[][..])
            }
            TexelAccess::Read => {
                self.require(Capability::StorageImageReadWithoutFormat);
                self.share_texel(ImageOperands::MAKE_TEXEL_VISIBLE, &mut options);
                (Op::ImageRead, rest)
            }
            TexelAccess::Write | TexelAccess::Reduce(_) => {
                self.require(Capability::StorageImageWriteWithoutFormat);
                self.share_texel(ImageOperands::MAKE_TEXEL_AVAILABLE, &mut options);
                operands.push(self.vector(rest, ty.component));
                return self.statement(Op::ImageWrite, options.after(&operands));
            }
        };
        self.texel_offset(offset, &mut options);
        let texel = self.expression(op, Ty::Vector(ty.component, 4), options.after(&operands));
        for (index, &result) in (0..).zip(&inst.results) {
            let component = self.extract(ty.component, texel, index);
            self.define(result, component, ty.component);
        }
    }

    fn reduce_texel(
        &mut self,
        op: SurfaceReduction,
        [image, at]: [Word; 2],
        ty: Scalar,
        operand: Value,
        is_uniform: bool,
    ) {
        let (pointer, zero) = (self.pointer(StorageClass::Image, ty), self.word(0));
        let texel = self.op(Op::ImageTexelPointer, pointer, &[image, at, zero]);
        self.mark(texel, is_uniform);
        let op = match op {
            SurfaceReduction::Add => Op::AtomicIAdd,
            SurfaceReduction::Min { signed: true } => Op::AtomicSMin,
            SurfaceReduction::Min { signed: false } => Op::AtomicUMin,
            SurfaceReduction::Max { signed: true } => Op::AtomicSMax,
            SurfaceReduction::Max { signed: false } => Op::AtomicUMax,
            SurfaceReduction::And => Op::AtomicAnd,
            SurfaceReduction::Or => Op::AtomicOr,
        };
        let operands = [texel, self.word(Scope::Device as u32), zero, self.read(operand, ty)];
        self.op(op, ty, &operands);
    }

    fn texel_offset(&mut self, offset: &[Value], options: &mut Options) {
        let constant = |&value: &Value| Some(self.constant(Scalar::I32, self.function.as_constant(value)?));
        match offset.iter().map(constant).collect::<Option<Vec<_>>>().as_deref() {
            Some([]) => {}
            Some(&[one]) => options.add(ImageOperands::CONST_OFFSET, &[one]),
            Some(each) => {
                let ty = Ty::Vector(Scalar::I32, each.len() as u32);
                options.add(ImageOperands::CONST_OFFSET, &[self.declare(Op::ConstantComposite, Some(ty), ids(each))]);
            }
            None => {
                self.require(Capability::ImageGatherExtended);
                options.add(ImageOperands::OFFSET, &[self.vector(offset, Scalar::I32)]);
            }
        }
    }

    /// CUDA promises nothing about a surface that a launch both writes and reads. Here, as on softcuda, a block sees its
    /// own stores after a barrier.
    fn share_texel(&mut self, direction: ImageOperands, options: &mut Options) {
        if self.memory.orders_images() {
            options.add(direction | ImageOperands::NON_PRIVATE_TEXEL, &[self.word(Scope::Workgroup as u32)]);
        }
    }

    fn with_sampler(&mut self, image: Word, image_type: Word, slot: Value, is_uniform: bool) -> Word {
        let (place, sampler_type) = self.descriptor(None, slot, is_uniform);
        let sampler = self.op(Op::Load, Ty::Id(sampler_type), &[place]);
        let known = self.images.with_sampler.get(&image_type).copied();
        let ty = known.unwrap_or_else(|| self.declare(Op::TypeSampledImage, None, ids(&[image_type])));
        self.images.with_sampler.insert(image_type, ty);
        let both = self.op(Op::SampledImage, Ty::Id(ty), &[image, sampler]);
        [sampler, both].into_iter().for_each(|id| self.mark(id, is_uniform));
        both
    }

    /// A pointer to the image of this type in a slot, or with no type to the sampler, and the type that it points at.
    fn descriptor(&mut self, ty: Option<ImageType>, slot: Value, is_uniform: bool) -> (Word, Word) {
        let (variable, element) = self.images.arrays.get(&ty).copied().unwrap_or_else(|| self.descriptor_array(ty));
        let (pointer, slot) = (Ty::Pointer(StorageClass::UniformConstant, element), self.bits(slot));
        let place = self.op(Op::AccessChain, pointer, &[variable, slot]);
        self.mark(place, is_uniform);
        let [dynamic, divergent] = match ty.is_some_and(|ty| ty.is_storage) {
            true => [Capability::StorageImageArrayDynamicIndexing, Capability::StorageImageArrayNonUniformIndexing],
            false => [Capability::SampledImageArrayDynamicIndexing, Capability::SampledImageArrayNonUniformIndexing],
        };
        self.require(if is_uniform { dynamic } else { divergent });
        (place, element)
    }

    fn descriptor_array(&mut self, ty: Option<ImageType>) -> (Word, Word) {
        let (element, binding) = match ty {
            None => (self.declare(Op::TypeSampler, None, Vec::new()), Binding::SAMPLERS),
            Some(ty) => {
                ty.capability().into_iter().for_each(|capability| self.require(capability));
                let [depth, layered, multisampled, sampled] =
                    [0, ty.is_layered.into(), 0, 1 + u32::from(ty.is_storage)].map(Operand::LiteralBit32);
                let component = Operand::IdRef(self.ty(ty.component));
                let operands = vec![component, ty.dim.into(), depth, layered, multisampled, sampled, ty.format.into()];
                let binding = if ty.is_storage { Binding::SURFACES } else { Binding::TEXTURES };
                (self.declare(Op::TypeImage, None, operands), binding)
            }
        };
        self.require(Capability::RuntimeDescriptorArray);
        let array = self.declare(Op::TypeRuntimeArray, None, ids(&[element]));
        let variable = self.bound_variable(StorageClass::UniformConstant, array, binding);
        if binding == Binding::SURFACES {
            self.b.decorate(variable, Decoration::Aliased, []);
        }
        self.images.arrays.insert(ty, (variable, element));
        (variable, element)
    }

    fn image_table(&mut self) -> Word {
        if let Some(table) = self.images.table {
            return table;
        }
        let word = self.ty(Scalar::U32);
        let words = self.declare(Op::TypeRuntimeArray, None, ids(&[word]));
        self.b.decorate(words, Decoration::ArrayStride, [4u32.into()]);
        let block = self.block_of(Ty::Id(words));
        let table = self.bound_variable(StorageClass::StorageBuffer, block, Binding::TABLE);
        // With these, a driver may move a read out of a loop, and take it from a cache for constants.
        self.b.member_decorate(block, 0, Decoration::NonWritable, []);
        self.b.decorate(table, Decoration::Restrict, []);
        *self.images.table.insert(table)
    }

    fn bound_variable(&mut self, class: StorageClass, ty: Word, binding: Binding) -> Word {
        let variable = self.global_variable(class, Ty::Id(ty));
        self.b.decorate(variable, Decoration::DescriptorSet, [binding.set.into()]);
        self.b.decorate(variable, Decoration::Binding, [binding.index.into()]);
        variable
    }

    /// Unless it is told otherwise, a driver takes one invocation's descriptor for the whole subgroup.
    fn mark(&mut self, id: Word, is_uniform: bool) {
        if !is_uniform {
            self.require(Capability::ShaderNonUniform);
            self.b.decorate(id, Decoration::NonUniform, []);
        }
    }

    /// A vector, or for one value the scalar.
    fn vector(&mut self, values: &[Value], scalar: Scalar) -> Word {
        match values.iter().map(|&value| self.read(value, scalar)).collect::<Vec<_>>()[..] {
            [one] => one,
            ref each => self.op(Op::CompositeConstruct, Ty::Vector(scalar, each.len() as u32), each),
        }
    }
}

/// An instruction's image operands, which must be added in the order of their bits.
struct Options(ImageOperands, Vec<Word>);

impl Default for Options {
    fn default() -> Self {
        Self(ImageOperands::NONE, Vec::new())
    }
}

impl Options {
    fn add(&mut self, flags: ImageOperands, values: &[Word]) {
        self.0 |= flags;
        self.1.extend(values);
    }

    fn after(self, operands: &[Word]) -> Vec<Operand> {
        let mask = (!self.0.is_empty()).then_some(self.0.into());
        ids(operands).into_iter().chain(mask).chain(ids(&self.1)).collect()
    }
}
