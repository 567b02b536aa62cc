// The stand-in uses parts of rhea that its own types leave out.
declare module "rhea";
declare module "rhea/lib/frames.js";
