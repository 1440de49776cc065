//! A shader that loads each kind of matrix twice, once full of its rows' numbers and once of its columns', and writes
//! out what each invocation got.

use cuvee_ptx::matrix::{Bit, Element, Fragment, LANES};
use rspirv::binary::Assemble;
use rspirv::dr::{Builder, Error, Operand};
use rspirv::spirv::{
    AddressingModel, BuiltIn, Capability, CooperativeMatrixLayout, Decoration, ExecutionMode, ExecutionModel,
    FunctionControl, LoopControl, MemoryAccess, MemoryModel, StorageClass, Word,
};
use rustc_hash::FxHashMap;

use crate::matrices::{self, ROLES, Types};
use crate::{CooperativeMatrix, Interface, MatrixForm, Shader};

/// The most rows or columns.
pub const MAX_EXTENT: u32 = 32;
/// Every byte of an element is this plus a number, which makes an ordinary value in each type.
const MARK: u32 = 0x40;
/// The most elements in an invocation.
const MAX_LENGTH: u32 = 128;
/// Each load has this many words for its matrix, and then a word for each lane of each element.
const MATRIX_WORDS: u32 = MAX_EXTENT * MAX_EXTENT;
const LOAD_WORDS: u32 = MATRIX_WORDS + MAX_LENGTH * LANES;

pub struct Probe<'f> {
    forms: &'f [MatrixForm],
    width: u32,
}

impl<'f> Probe<'f> {
    pub fn new(forms: &'f [MatrixForm], width: u32) -> Self {
        Self { forms, width }
    }

    /// Each form, each operand, and whether the numbers are those of the columns.
    fn loads(&self) -> impl Iterator<Item = (MatrixForm, usize, bool)> {
        self.forms.iter().flat_map(|&form| (0..6).map(move |load| (form, load / 2, load % 2 == 1)))
    }

    pub fn input(&self) -> Vec<u32> {
        let mut words = Vec::new();
        for (form, operand, of_columns) in self.loads() {
            let ((rows, columns), bytes) = (form.shape.extent(ROLES[operand]), form.elements[operand].bits() / 8);
            let number = |cell: u32| if of_columns { cell % columns } else { cell / columns };
            let word = |word: u32| {
                u32::from_le_bytes([0, 1, 2, 3].map(|byte| (MARK + number((4 * word + byte) / bytes)) as u8))
            };
            words.extend((0..rows * columns * bytes / 4).map(word));
            words.resize(words.len().next_multiple_of(LOAD_WORDS as usize), 0);
        }
        words
    }

    pub fn findings(&self, words: &[u32]) -> Vec<CooperativeMatrix> {
        let outputs: Vec<_> = words.chunks(LOAD_WORDS as usize).map(|load| &load[MATRIX_WORDS as usize..]).collect();
        let matrix = |(&form, outputs): (&MatrixForm, &[&[u32]])| {
            let [a, b, c] = [0, 1, 2].map(|operand| {
                // Lanes are numbered fastest. Nothing was written after the last element.
                let number = |word: u32| (word & 0xff).checked_sub(MARK);
                let cell = |(&row, &column)| number(row).zip(number(column));
                let cells: Vec<_> = outputs[2 * operand].iter().zip(outputs[2 * operand + 1]).map_while(cell).collect();
                layout(form, operand, self.width, &cells).zip(Some(cells.len() as u32 / self.width))
            });
            let (a, b, c) = (a?, b?, c?);
            Some(CooperativeMatrix { form, fragments: [a.0, b.0, c.0], lengths: [a.1, b.1, c.1] })
        };
        self.forms.iter().zip(outputs.chunks(6)).filter_map(matrix).collect()
    }

    pub fn shader(&self) -> Shader {
        let words = Writer { spirv: Builder::new(), constants: FxHashMap::default() }
            .module(self)
            .expect("each instruction is inside a block");
        let interface = Interface { needs_subgroups: true, inline_bytes: 8, push_bytes: 8, ..Interface::default() };
        Shader { words, interface }
    }
}

/// The layout in which lane `n % width` has `cells[n]` as its element `n / width`, if each bit of `n` stands for one bit
/// of the row or of the column, or for none.
pub(crate) fn layout(form: MatrixForm, operand: usize, width: u32, cells: &[(u32, u32)]) -> Option<Fragment> {
    let (element, (rows, columns)) = (form.elements[operand], form.shape.extent(ROLES[operand]));
    if !cells.len().is_power_of_two() || cells.len() < (width * element.per_register()) as usize {
        return None;
    }
    let meaning = |bit: u32| match cells[1 << bit] {
        (0, 0) => Bit::Repeat,
        (0, column) => Bit::Column(column.ilog2()),
        (row, _) => Bit::Row(row.ilog2()),
    };
    let found = Fragment { element, bits: (0..cells.len().ilog2()).map(meaning).collect() };
    let is_explained = (0..).zip(cells).all(|(number, &place)| {
        let cell = found.cell(number % LANES, number / LANES);
        (cell.row, cell.column) == place
    });
    let mut needed = (0..rows.ilog2()).map(Bit::Row).chain((0..columns.ilog2()).map(Bit::Column));
    let has_each_once = found.bits.iter().filter(|&&bit| bit != Bit::Repeat).count() as u32 == (rows * columns).ilog2()
        && needed.all(|bit| found.bits.contains(&bit));
    (is_explained && has_each_once).then(|| over_a_warp(element, width, found.bits))
}

/// The lowest bits that choose an invocation's word choose a thread instead. Threads beyond its words hold nothing.
fn over_a_warp(element: Element, width: u32, mut bits: Vec<Bit>) -> Fragment {
    let (lanes, in_word) = (width.ilog2() as usize, element.per_register().ilog2() as usize);
    let threads = (LANES / width).ilog2() as usize;
    bits.resize(bits.len().max(lanes + in_word + threads), Bit::Repeat);
    bits[lanes..lanes + in_word + threads].rotate_left(in_word);
    Fragment { element, bits }
}

struct Writer {
    spirv: Builder,
    constants: FxHashMap<u32, Word>,
}

/// What every load uses.
#[derive(Clone, Copy)]
struct Common {
    words: Word,
    lane: Word,
    width: u32,
}

impl Writer {
    fn constant(&mut self, value: u32) -> Word {
        let uint = self.spirv.type_int(32, 0);
        *self.constants.entry(value).or_insert_with(|| self.spirv.constant_bit32(uint, value))
    }

    fn module(mut self, probe: &Probe<'_>) -> Result<Vec<u32>, Error> {
        let mut needs: Vec<_> =
            probe.forms.iter().flat_map(|form| form.elements).flat_map(matrices::requirements).collect();
        let always = [Capability::Shader, Capability::VulkanMemoryModel, Capability::PhysicalStorageBufferAddresses];
        needs.extend(always.into_iter().chain([Capability::GroupNonUniform]).map(|capability| (capability, None)));
        needs.sort_unstable();
        needs.dedup();
        let s = &mut self.spirv;
        s.set_version(1, 5);
        needs.iter().for_each(|&(capability, _)| s.capability(capability));
        needs.iter().filter_map(|&(_, extension)| extension).for_each(|extension| s.extension(extension));
        s.memory_model(AddressingModel::PhysicalStorageBuffer64, MemoryModel::Vulkan);

        let (void, uint) = (s.type_void(), s.type_int(32, 0));
        let array = s.type_runtime_array(uint);
        s.decorate(array, Decoration::ArrayStride, [Operand::LiteralBit32(4)]);
        let block = |s: &mut Builder, member, class| {
            let block = s.type_struct([member]);
            s.decorate(block, Decoration::Block, []);
            s.member_decorate(block, 0, Decoration::Offset, [Operand::LiteralBit32(0)]);
            s.type_pointer(None, class, block)
        };
        let address = block(s, array, StorageClass::PhysicalStorageBuffer);
        let (arguments, input) =
            (block(s, address, StorageClass::PushConstant), s.type_pointer(None, StorageClass::Input, uint));
        let arguments = s.variable(arguments, None, StorageClass::PushConstant, None);
        let lane = s.variable(input, None, StorageClass::Input, None);
        s.decorate(lane, Decoration::BuiltIn, [Operand::BuiltIn(BuiltIn::SubgroupLocalInvocationId)]);
        let signature = s.type_function(void, []);
        let main = s.begin_function(void, None, FunctionControl::NONE, signature)?;
        s.entry_point(ExecutionModel::GLCompute, main, "main", [arguments, lane]);
        s.execution_mode(main, ExecutionMode::LocalSize, [probe.width, 1, 1]);
        s.begin_block(None)?;

        let mut loads = Vec::new();
        for (form, operand, _) in probe.loads() {
            let parameters = matrices::parameters(form, operand).map(|number| self.constant(number));
            let types = Types::new(&mut self.spirv, form, operand, parameters);
            let pointer = self.spirv.type_pointer(None, StorageClass::Function, types.matrix);
            loads.push((form, operand, types, self.spirv.variable(pointer, None, StorageClass::Function, None)));
        }
        let (zero, s) = (self.constant(0), &mut self.spirv);
        let pointer = s.type_pointer(None, StorageClass::PushConstant, address);
        let place = s.access_chain(pointer, None, arguments, [zero])?;
        let (words, lane) = (s.load(address, None, place, None, [])?, s.load(uint, None, lane, None, [])?);
        for (number, load) in (0..).zip(loads) {
            self.load(Common { words, lane, width: probe.width }, number * LOAD_WORDS, load)?;
        }
        self.spirv.ret()?;
        self.spirv.end_function()?;
        Ok(self.spirv.module().assemble())
    }

    fn load(
        &mut self,
        common: Common,
        start: u32,
        (form, operand, types, variable): (MatrixForm, usize, Types, Word),
    ) -> Result<(), Error> {
        let (element, (_, columns)) = (form.elements[operand], form.shape.extent(ROLES[operand]));
        let by_rows = CooperativeMatrixLayout::RowMajorKHR as u32;
        let [zero, one, width, most, by_rows, stride, input, output] =
            [0, 1, common.width, MAX_LENGTH, by_rows, columns / element.per_register(), start, start + MATRIX_WORDS]
                .map(|number| self.constant(number));
        let s = &mut self.spirv;
        let (uint, boolean, aligned) = (s.type_int(32, 0), s.type_bool(), Some(MemoryAccess::ALIGNED));
        let (to_word, to_element) = (
            s.type_pointer(None, StorageClass::PhysicalStorageBuffer, uint),
            s.type_pointer(None, StorageClass::Function, types.element),
        );
        let from = s.access_chain(to_word, None, common.words, [zero, input])?;
        let matrix = s.cooperative_matrix_load_khr(
            types.matrix,
            None,
            from,
            by_rows,
            Some(stride),
            aligned,
            [Operand::LiteralBit32(16)],
        )?;
        s.store(variable, matrix, None, [])?;
        let length = s.cooperative_matrix_length_khr(uint, None, types.matrix)?;

        let [before, body, after, next] = [(); 4].map(|()| s.id());
        s.branch(before)?;
        s.begin_block(Some(before))?;
        s.branch(body)?;
        s.begin_block(Some(body))?;
        let index = s.phi(uint, None, [(zero, before), (next, body)])?;
        let place = s.access_chain(to_element, None, variable, [index])?;
        let mut value = s.load(types.element, None, place, None, [])?;
        if element.per_register() > 1 {
            value = s.composite_construct(types.packed, None, vec![value; element.per_register() as usize])?;
        }
        let (word, row) = (s.bitcast(uint, None, value)?, s.i_mul(uint, None, index, width)?);
        let (row, column) = (s.i_add(uint, None, row, output)?, common.lane);
        let place = s.i_add(uint, None, row, column)?;
        let to = s.access_chain(to_word, None, common.words, [zero, place])?;
        s.store(to, word, aligned, [Operand::LiteralBit32(4)])?;
        s.i_add(uint, Some(next), index, one)?;
        let (has_more, has_room) =
            (s.u_less_than(boolean, None, next, length)?, s.u_less_than(boolean, None, next, most)?);
        let goes_on = s.logical_and(boolean, None, has_more, has_room)?;
        s.loop_merge(after, body, LoopControl::NONE, [])?;
        s.branch_conditional(goes_on, body, after, [])?;
        s.begin_block(Some(after)).map(drop)
    }
}
