// The shapes that replies.py and planes.py send. Voxel indices run left, back and up.

type Voxel = number[];

interface Geometry {
  kind: "open";
  name: string;
  shape: number[];
  spacing: number[];
  affine: number[][];
  imageAxis: number;
  imageNumbers: number[];
}

interface Findings {
  nodules: Nodule[];
  notes: string[];
  searched: boolean;
}

type Opened =
  | Geometry
  | { kind: "series"; name: string; options: [string, string][] }
  | ({ kind: "missing"; name: string } & Findings);

interface Runs {
  start: Voxel;
  shape: number[];
  turns: number[];
}

interface Brief {
  id: string;
  value: number;
  status: string;
  note: string;
  decision: string;
  made_by: string;
  volume_mm3: number | null;
  mean_diameter_mm: number | null;
  type: string | null;
  side: string | null;
  score: number | null;
}

interface Nodule extends Brief {
  track: string;
  long_axis_mm: number | null;
  short_axis_mm: number | null;
  longest_mm: number | null;
  solid_diameter_mm: number | null;
  mean_hu: number | null;
  calcified: string | null;
  lung_third: string | null;
  pleura_mm: number | null;
  image_number: number | null;
  centre?: Voxel | null;
  mask?: Runs | null;
  axes?: Voxel[][];
  included?: Voxel[];
  excluded?: Voxel[];
}

interface Status {
  revision: string;
  writing: boolean;
  saveError: string;
}

interface State extends Findings, Status {
  canUndo: boolean;
  canRedo: boolean;
  selected?: string;
}

interface Summary {
  key: string;
  name: string;
  error: string;
  searched: boolean;
  nodules: Brief[];
}

interface Cohort {
  scans: Summary[];
  given: number;
  courses: { name: string; patient: string; scans: string[] }[];
}

interface Change {
  verdict: string;
  status: string;
  note: string;
  before: string;
  after: string;
  volume_before_mm3: number | null;
  volume_after_mm3: number | null;
  volume_change_percent: number | null;
  doubling_time_days: number | null;
  doubling_time_low_days: number | null;
  doubling_time_high_days: number | null;
}

interface Followed {
  id: string;
  track: string;
  ids: (string | null)[];
  rows: Change[];
}

interface FollowUp {
  patient: string;
  notes: string[];
  visits: { key: string; name: string; day: number }[];
  nodules: Followed[];
}

/** How every pane draws. */
interface Display {
  level: number;
  width: number;
  slab: number;
  outlines: boolean;
  axes: boolean;
}

/** What a page returns: its element, and what each key does. The signal that it was given ends it. */
interface Page {
  element: HTMLElement;
  keys?: Record<string, () => void>;
}

type Child = Node | string | null | undefined | false;
