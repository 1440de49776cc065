//! Textures and surfaces, as objects whose handle is in a register.

use super::Decoder;
use crate::Type::{self, B8, B16, B32, B64, F16, F16x2, F32, Pred, S32, S64, U32, U64};
use crate::error::Result;
use crate::ir::{
    FloatMode, Geometry, ImageForm, ImageOp, ImageQuery, Op, Operand, Outside, Register, SurfaceAccess,
    SurfaceReduction,
};
use crate::syntax::Operand as Written;

const ZERO: Operand = Operand::Immediate(0);

impl<'m> Decoder<'_, '_, 'm> {
    pub fn texture(&mut self) -> Result<()> {
        let component = match self.source.opcode {
            "tld4" => Some(self.required(&[("r", 0), ("g", 1), ("b", 2), ("a", 3)])?),
            _ => None,
        };
        self.flag("base");
        let has_level = component.is_none() && self.flag("level");
        let has_gradient = component.is_none() && !has_level && self.flag("grad");
        let (geometry, lanes) = (self.geometry()?, self.lanes());
        let (result, coordinate) = (self.ty(&[&[U32, S32, F32, F16, F16x2]])?, self.ty(&[&[S32, F32]])?);
        if lanes != if result == F16x2 { 2 } else { 4 } {
            return Err(self.invalid("needs `.v4`, or `.v2` with `.f16x2`"));
        }
        let op = match (component, coordinate, has_gradient) {
            (Some(component), F32, _) => ImageOp::Gather(component),
            (None, F32, true) => ImageOp::SampleByGradient,
            (None, F32, false) => ImageOp::Sample,
            (None, _, false) => ImageOp::Fetch,
            _ => return Err(self.refuse("integer coordinates in")),
        };

        let fixed = 2 + usize::from(has_level) + 2 * usize::from(has_gradient);
        let operands = self.operands(fixed, fixed + 2)?;
        let mut arguments = self.place(&operands[1], geometry, coordinate)?;
        arguments.extend(match &operands[fixed..] {
            [] => [ZERO; 3],
            [offsets] if matches!(offsets, Written::Vector(_)) || self.lanes_of(offsets) > 1 => {
                self.axes(offsets, geometry, S32)?
            }
            // No call of the driver API makes a sampler that compares.
            _ => return Err(self.refuse("depth comparison in")),
        });
        if has_gradient {
            arguments.extend(self.axes(&operands[2], geometry, F32)?);
            arguments.extend(self.axes(&operands[3], geometry, F32)?);
        } else if component.is_none() {
            arguments.push(if has_level { self.value(&operands[2], coordinate)? } else { ZERO });
        }

        let (texel, resident) = match &operands[0] {
            Written::Pair(pair) => (&pair[0], self.result(&pair[1], Pred)?),
            texel => (texel, None),
        };
        let results = self.vector_results(texel, result, lanes)?;
        let is_half = matches!(result, F16 | F16x2);
        let op = Op::Image(op, ImageForm { geometry, texel: if is_half { F32 } else { result }, has_level });
        if is_half {
            self.sample_halves(op, result, results, arguments)?;
        } else {
            self.emit(op, results, arguments)?;
        }
        // No texture is sparse.
        resident.map_or(Ok(()), |_| self.emit(Op::Move(Pred), vec![resident], vec![Operand::Immediate(1)]))
    }

    fn sample_halves(
        &mut self,
        op: Op,
        to: Type,
        results: Vec<Option<Register>>,
        arguments: Vec<Operand>,
    ) -> Result<()> {
        let first = self.body.registers(F32, 4);
        self.emit(op, (first..first + 4).map(Some).collect(), arguments)?;
        let each = 4 / results.len();
        for (index, result) in results.into_iter().enumerate() {
            let singles = (0..each).rev().map(|lane| Operand::Register(first + index * each + lane)).collect();
            self.emit(
                Op::Convert { to, from: F32, mode: FloatMode::default(), integral: false },
                vec![result],
                singles,
            )?;
        }
        Ok(())
    }

    pub fn image_query(&mut self) -> Result<()> {
        let has_level = self.flag("level");
        let query = self.choice(&[
            ("width", Some(ImageQuery::Extent(0))),
            ("height", Some(ImageQuery::Extent(1))),
            ("depth", Some(ImageQuery::Extent(2))),
            ("array_size", Some(ImageQuery::Layers)),
            ("num_mipmap_levels", Some(ImageQuery::Levels)),
            ("normalized_coords", Some(ImageQuery::NormalizedCoordinates)),
            ("filter_mode", Some(ImageQuery::FilterMode)),
            ("addr_mode_0", Some(ImageQuery::AddressMode(0))),
            ("addr_mode_1", Some(ImageQuery::AddressMode(1))),
            ("addr_mode_2", Some(ImageQuery::AddressMode(2))),
            // These are 0 for every object that the driver API can make.
            ("num_samples", None),
            ("force_unnormalized_coords", None),
            ("memory_layout", None),
        ]);
        let query = query.ok_or_else(|| self.refuse("query"))?;
        self.ty(&[&[B32]])?;
        let count = 2 + usize::from(has_level);
        let operands = self.operands(count, count)?;
        let result = vec![self.result(&operands[0], B32)?];
        let handle = self.handle(&operands[1], 0)?.0;
        let level = operands.get(2).map_or(Ok(ZERO), |level| self.value(level, S32))?;
        let form = ImageForm { geometry: Geometry::default(), texel: U32, has_level };
        match query {
            Some(query) => self.emit(Op::Image(ImageOp::Query(query), form), result, vec![handle, level]),
            None => self.emit(Op::Move(B32), result, vec![ZERO]),
        }
    }

    pub fn surface(&mut self) -> Result<()> {
        let opcode = self.source.opcode;
        self.ignore(|name| matches!(name, "ca" | "cg" | "cs" | "cv" | "wb" | "wt"));
        let formatted = self.required(&[("b", false), ("p", true)])?;
        if formatted && opcode == "suld" {
            return Err(self.refuse("instruction"));
        }
        let outside = [("trap", Outside::Trap), ("clamp", Outside::Clamp), ("zero", Outside::Zero)];
        let outside = self.choice(&outside).unwrap_or(Outside::Trap);
        let (geometry, lanes) = (self.geometry()?, if opcode == "sured" { 1 } else { self.lanes() });
        let ty = self.ty(&[match opcode {
            "sured" => &[B32, B64, U32, U64, S32, S64],
            _ if formatted => &[B32],
            _ => &[B8, B16, B32, B64],
        }])?;
        if lanes > 4 || ty.bytes() * lanes > 16 {
            return Err(self.invalid("moves at most 4 elements and 16 bytes"));
        }
        let access = SurfaceAccess { element_bytes: ty.bytes() as u8, elements: lanes as u8, formatted, outside };
        let op = match opcode {
            "suld" => ImageOp::Load(access),
            "sust" => ImageOp::Store(access),
            _ => ImageOp::Reduce(self.surface_reduction(ty.is_signed())?, access),
        };

        let op = Op::Image(op, ImageForm { geometry, texel: ty, has_level: false });
        let operands = self.operands(2, 2)?;
        if opcode == "suld" {
            let (results, place) =
                (self.vector_results(&operands[0], ty, lanes)?, self.place(&operands[1], geometry, S32)?);
            return self.emit(op, results, place);
        }
        let mut arguments = self.place(&operands[0], geometry, S32)?;
        arguments.extend(self.vector_values(&operands[1], ty, lanes)?);
        self.emit(op, Vec::new(), arguments)
    }

    fn surface_reduction(&mut self, signed: bool) -> Result<SurfaceReduction> {
        self.required(&[
            ("add", SurfaceReduction::Add),
            ("min", SurfaceReduction::Min { signed }),
            ("max", SurfaceReduction::Max { signed }),
            ("and", SurfaceReduction::And),
            ("or", SurfaceReduction::Or),
        ])
    }

    fn geometry(&mut self) -> Result<Geometry> {
        if self.modifiers.iter().any(|name| name.ends_with("2dms")) {
            return Err(self.refuse("multisample instruction"));
        }
        let cube = self.modifiers.iter().any(|name| name.ends_with("cube"));
        let (layered, axes) = self.required(&[
            ("1d", (false, 1)),
            ("2d", (false, 2)),
            ("3d", (false, 3)),
            ("cube", (false, 3)),
            ("a1d", (true, 1)),
            ("a2d", (true, 2)),
            ("acube", (true, 3)),
        ])?;
        Ok(Geometry { axes, layered, cube })
    }

    /// `[handle, ...]`, with `more` items after the handle.
    fn handle(&mut self, operand: &'m Written<'m>, more: usize) -> Result<(Operand, &'m [Written<'m>])> {
        match operand {
            Written::Address(items) if items.len() == more + 1 => match self.value(&items[0], B64)? {
                handle @ Operand::Register(_) => Ok((handle, &items[1..])),
                _ => Err(self.refuse("texture or surface reference in")),
            },
            Written::Address(items) if items.len() == 3 => Err(self.refuse("separate sampler in")),
            _ => Err(self.invalid("needs a handle in brackets, with its coordinates if it takes any")),
        }
    }

    /// `[handle, {layer, x, y}]`, as the handle, the layer and three coordinates.
    fn place(&mut self, operand: &'m Written<'m>, geometry: Geometry, ty: Type) -> Result<Vec<Operand>> {
        let (handle, rest) = self.handle(operand, 1)?;
        let skipped = usize::from(geometry.layered);
        let mut values = self.padded(&rest[0], skipped + usize::from(geometry.axes), ty)?;
        match &rest[0] {
            // A literal layer is an integer, whatever the coordinates are.
            Written::Vector(items) if geometry.layered => values[0] = self.value(&items[0], U32)?,
            _ if geometry.layered => {}
            _ => values.insert(0, ZERO),
        }
        values.resize(4, ZERO);
        Ok([handle].into_iter().chain(values).collect())
    }

    /// One value for each axis.
    fn axes(&mut self, operand: &'m Written<'m>, geometry: Geometry, ty: Type) -> Result<[Operand; 3]> {
        let values = self.padded(operand, geometry.axes.into(), ty)?;
        Ok(std::array::from_fn(|axis| values.get(axis).copied().unwrap_or(ZERO)))
    }

    /// The first `count` elements of a vector, which may have padding after them.
    fn padded(&mut self, operand: &'m Written<'m>, count: usize, ty: Type) -> Result<Vec<Operand>> {
        let lanes = self.lanes_of(operand);
        if !(count..=4).contains(&(lanes as usize)) {
            return Err(self.invalid(format_args!("needs a vector of {} elements", count.next_power_of_two())));
        }
        match operand {
            Written::Vector(items) => items[..count].iter().map(|item| self.any_word(item, ty)).collect(),
            _ => Ok(self.vector_values(operand, ty, lanes)?.into_iter().take(count).collect()),
        }
    }

    /// A vector of coordinates may mix integers with floats.
    fn any_word(&mut self, operand: &'m Written<'m>, ty: Type) -> Result<Operand> {
        self.value(operand, ty).or_else(|_| self.value(operand, U32))
    }
}
