"""Backbone, head and loss."""

import math

import torch
import torch.nn.functional as F
from torch import nn


class ConvBlock(nn.Sequential):
    def __init__(self, cin, cout, stride=1):
        super().__init__(
            nn.Conv2d(cin, cout, 3, stride, 1, bias=False),
            nn.GroupNorm(4, cout),
            nn.SiLU(),
        )


class Detector(nn.Module):
    def __init__(self, cfg, num_classes):
        super().__init__()
        widths = [3, *cfg.widths]
        stages = [ConvBlock(a, b, stride=2) for a, b in zip(widths, widths[1:])]
        self.backbone = nn.Sequential(*stages)
        self.tower = ConvBlock(widths[-1], cfg.head_width)
        self.cls_out = nn.Conv2d(cfg.head_width, num_classes, 3, padding=1)
        self.box_out = nn.Conv2d(cfg.head_width, 4, 3, padding=1)
        # Start from a low foreground prior, as in RetinaNet.
        nn.init.constant_(self.cls_out.bias, -math.log(99.0))

    def forward(self, images):
        features = self.tower(self.backbone(images))
        return self.cls_out(features), self.box_out(features).sigmoid()


def box_iou(a, b):
    top_left = torch.maximum(a[:, None, :2], b[None, :, :2])
    bottom_right = torch.minimum(a[:, None, 2:], b[None, :, 2:])
    inter = (bottom_right - top_left).clamp(min=0).prod(-1)
    area_a = (a[:, 2:] - a[:, :2]).clamp(min=0).prod(-1)
    area_b = (b[:, 2:] - b[:, :2]).clamp(min=0).prod(-1)
    return inter / (area_a[:, None] + area_b[None, :] - inter + 1e-7)


def decode(logits, boxes, top_k=3):
    scores, labels = logits.sigmoid().flatten(1).max(0)
    keep = scores.topk(top_k).indices
    return boxes.flatten(1).t()[keep], labels[keep]


class DetectionLoss(nn.Module):
    def __init__(self, cfg):
        super().__init__()
        self.alpha = cfg.focal_alpha
        self.gamma = cfg.focal_gamma
        self.box_weight = cfg.box_weight

    def assign(self, logits, boxes, targets):
        """Give each object to the cell that holds its centre."""
        grid = logits.shape[-1]
        cls_target = torch.zeros_like(logits)
        box_target = torch.zeros_like(boxes)
        for i, target in enumerate(targets):
            for box, label in zip(target["boxes"], target["labels"].tolist()):
                x1, y1, x2, y2 = box.tolist()
                col = min(int((x1 + x2) / 2 * grid), grid - 1)
                row = min(int((y1 + y2) / 2 * grid), grid - 1)
                cls_target[i, label, row, col] = 1.0
                box_target[i, :, row, col] = box
        return cls_target, box_target

    def forward(self, outputs, targets):
        logits, boxes = outputs
        cls_target, box_target = self.assign(logits, boxes, targets)
        positive = cls_target.amax(1, keepdim=True)
        num_pos = positive.sum().clamp(min=1)
        ce = F.binary_cross_entropy_with_logits(logits, cls_target, reduction="none")
        weight = self.alpha * cls_target + (1 - self.alpha) * (1 - cls_target)
        cls_loss = (weight * (1 - torch.exp(-ce)) ** self.gamma * ce).sum() / num_pos
        box_loss = ((boxes - box_target).abs() * positive).sum() / num_pos
        return {"cls": cls_loss, "box": self.box_weight * box_loss}
