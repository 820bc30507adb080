"""Compiled loops that turn a database's bytes into Arrow buffers. No network, no SQL.

Two kinds of module live here:

- Those that the copying process imports: `native` (finds, builds and loads a loop), `batch` (the buffers that a loop
  fills) and `layout` (what both sides agree on).
- Those that import Numba, and so are imported only by `compiler`, in a process of its own: `machine` (raw memory),
  `pipeline` (Numba's passes), `columns` (writing into a batch), `parse` (numbers and dates) and each `*_loop`.
"""
