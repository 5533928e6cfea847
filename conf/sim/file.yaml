# Your own recordings; see docs/recordings.md. Columns without names are numbered from 1.
defaults:
  - override /model@_global_.model: auto

path: null  # a file, directory or glob, or a list of them
variable: null  # the array to read from MAT, NPZ, HDF5, NWB or NetCDF, or the sheet; a list is joined as columns
axes: null  # such as [channel,time]; null is [time,channel] or [trajectory,time,channel]
columns: null  # the columns to use, by name or pattern; null is all
drop: []  # the columns to leave out, by name or pattern
labels: null  # a table with a name, and perhaps a network and centroid, for each channel
time: null  # the time column(s); null finds them, false takes the rows as they come
time_step: null  # seconds between frames; null takes it from the time column, header or BIDS sidecar
trajectory: null  # in a long table, the column(s) that tell trajectories apart
agent: null  # in a long table, the column of agents, whose values become channels; file joins one file for each
group: null  # the subjects: file, folder, a column, or a regular expression on the path
gap: 1.5  # a time step over this many usual steps breaks the trajectory
missing: []  # further values that mean missing, such as -999
max_missing: null  # exclude channels with a greater share missing; null chooses, up to 0.5
outliers: false  # false stops at isolated artefacts, true accepts them, drop treats them as missing
censor: null  # masks of frames to leave out, one table for each recording; null finds BIDS masks, false uses none
min_likelihood: null  # a tracker's points below this are missing; null is 0.6 for likelihoods and 0 for scores
period: null  # of channels that wrap: a number or a map from pattern to number; false says that none does
atlas: null  # a label image that turns NIfTI files into region time series
fill: 0  # interpolate runs of up to this many missing values; it invents predictability
velocity: false  # true adds each channel's change per frame; only keeps just the changes
detrend: false  # remove a straight line from each trajectory
standardize: null  # give each trajectory mean 0 and deviation 1; null does not, but asks if baselines differ
confounds: null  # tables to regress out, one for each recording: a file, directory or glob
confound_columns: null  # by name or pattern; null is all, or fMRIPrep's motion, CSF and white matter
header: null  # whether a text file has a row of names; null finds out
separator: null  # comma, semicolon, tab, bar or space; null finds out
decimal: null  # point or comma; null finds out
encoding: utf-8-sig  # of text files, such as cp1252 or utf-16; the default is UTF-8
